extends: tiny.yaml
trainer: DiffWaveTrainer
decoder_params:
  width: 16
  segment_frames: 10
  noise_prior: spectrum
  pitch_source: true
  encoder: {layers: 1, filter_channels: 32, dropout: 0.1}
  denoiser: {channels: 16, layers: 3, dilation_cycle: 3, fold: 4}
  noise: {steps: 10, start: 0.01, end: 0.6}
  sampling: {fast_betas: [0.05, 0.5, 0.9]}
