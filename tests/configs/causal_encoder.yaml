extends: tiny.yaml
trainer: CausalEncoderTrainer
best_by: teacher
decoder_params:
  encoder: {width: 16, layers: 2, heads: 2, filter_channels: 16, window: 6, pitch_width: 8}
  pretrained: null
