extends: taco_ar.yaml
decoder_params:
  autoregressive: false
  speaker_join: add
  encoder: {layers: 1, kernel: 1, recurrent: false}
  lstm: {layer_norm: false}
  scheduled_sampling: {rate: 0.0}
