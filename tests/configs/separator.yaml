extends: tiny.yaml
trainer: SeparatorTrainer
best_by: mask
spectrum: {hop_length: 256, win_length: 1024}
decoder_params:
  network: {band_channels: 4, width: 8, layers: 2}
