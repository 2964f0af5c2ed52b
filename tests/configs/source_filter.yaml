extends: tiny.yaml
trainer: SourceFilterTrainer
decoder_params: {width: 16, layers: 2, filter_channels: 32, content_dropout: 0.1}
