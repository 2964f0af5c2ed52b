extends: diffwave.yaml
decoder_params:
  noise_prior: standard
  pitch_source: false
  encoder: null
  denoiser: {fold: 1}
  noise: {steps: 8, start: 1.0e-5, end: 1.0e-3}
  sampling: {fast: false}
