extends: tiny.yaml
trainer: FlowTrainer
decoder_params:
  width: 16
  speaker_dropout: 0.3
  prior: {layers: 1, filter_channels: 32, dropout: 0.1}
  estimator: {width: 24, layers: 1, heads: 2, filter_channels: 32, dropout: 0.1}
  sampling: {steps: 3, guidance: 0.5}
