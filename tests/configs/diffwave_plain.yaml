extends: diffwave.yaml
decoder_params:
  prior: standard
  pitch_source: false
  encoder: null
  denoiser: {channels: 8, fold: 1}
  noise: {steps: 8, start: 1.0e-5, end: 0.01}
  sampling: {fast: false}
