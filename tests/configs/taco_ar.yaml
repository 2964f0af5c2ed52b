extends: tiny.yaml
trainer: TacoARTrainer
decoder_params:
  width: 16
  encoder: {layers: 2, channels: 12, dropout: 0.1}
  prenet: {channels: [8, 8]}
  lstm: {channels: 16, projection: 12, dropout: 0.1, layer_norm: true}
  scheduled_sampling: {rate: 0.5, ramp_steps: 2}
