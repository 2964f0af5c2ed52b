# A zero-shot model: `timbrel convert --reference` names the target. It needs hundreds of speakers.
extends: flow
config_version: 1

max_minutes: 20
speaker: {type: ge2e}
balance_speakers: true
batch_size: 16
crop_frames: 64

decoder_params:
  sampling: {guidance: 0.0}  # it measured worse for new voices
