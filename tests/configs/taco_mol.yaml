extends: tiny.yaml
trainer: TacoMOLTrainer
decoder_params:
  width: 16
  frames_per_step: 3  # not the encoder's 4, so that nothing can lean on their being equal
  decoder_channels: 16
  prenet: {channels: [8]}
  attention: {channels: 12, mixtures: 2}
  postnet: {layers: 2, channels: 8}
  sampling: {max_drift: 6}
