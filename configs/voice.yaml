# One voice from one person's recordings, to which anyone's speech can be converted.
extends: flow
config_version: 1

max_minutes: 10
# The data has only one voice, so the content comes mostly from copies in other voices and rooms.
# They hide the speaker, which allows a lower layer that keeps the words better.
perturbation: {copies: 2}
content: {layer: 6}

decoder_params:
  speaker_dropout: 0.0
  sampling: {guidance: 0.0}  # there is no other speaker to steer away from
