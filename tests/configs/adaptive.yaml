extends: tiny.yaml
trainer: AdaptiveTrainer
prosody_inputs: [pitch]
speaker: {dim: 123}  # three keys
decoder_params: {content_channels: 8, content_layers: 1, layers: 1, width: 16, filter_channels: 32}
