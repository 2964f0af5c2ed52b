extends: tiny.yaml
trainer: GradTTSTrainer
decoder_params:
  width: 16
  segment_frames: 10
  beta_max: 2  # at 20 most draws are pure noise, and a few dozen steps teach the U-Net too little
  prior: {layers: 1, filter_channels: 32, dropout: 0.1}
  unet: {channels: [4, 6, 8], blocks: 1}
  sampling: {steps: 3, solver: sde, temperature: 0.5}
