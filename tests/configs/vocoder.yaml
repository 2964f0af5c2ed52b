extends: tiny.yaml
trainer: VocoderTrainer
decoder_params:
  segment_frames: 16
  generator: {channels: 16, filter_channels: 16, layers: 1}
  discriminator: {start_step: 2, periods: [2, 3], period_channels: [4, 4], windows_ms: [8], spectrum_channels: 4}
