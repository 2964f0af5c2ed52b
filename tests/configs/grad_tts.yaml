extends: tiny.yaml
trainer: GradTTSTrainer
decoder_params:
  width: 16
  segment_frames: 10
  prior: {layers: 1, filter_channels: 32, dropout: 0.1}
  unet: {channels: [4, 6, 8], blocks: 1}
  sampling: {steps: 3, solver: sde, temperature: 0.5}
