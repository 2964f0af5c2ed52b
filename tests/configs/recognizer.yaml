extends: tiny.yaml
trainer: RecognizerTrainer
crop_frames: null
best_by: loss
decoder_params:
  encoder: {width: 16, filter_channels: 16, layers: 2, kernel: 5, bottleneck: 8}
  reader_layers: 1
