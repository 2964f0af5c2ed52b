# One voice by flow matching and full retrieval, at 16 kHz.
extends: flow
config_version: 1

single_speaker: auto  # subfolders are sessions, and not people
max_minutes: 10
content: {layer: 6}  # it keeps unseen speakers' words better than the default
retrieval: 1.0       # the decoder was trained on no other voice, so it is given only this one's frames

decoder_params:
  speaker_dropout: 0.0
  sampling: {guidance: 0.0}  # there is no other speaker to steer away from
