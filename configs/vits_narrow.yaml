# The published VITS at a third of its width and at 16 kHz, which a CPU can train. It keeps every layer.
extends: paper/vits
config_version: 1

epochs: null
max_steps: 100000
batch_size: 8
crop_frames: 64
num_workers: 0
valid_freq: 500 steps
valid_items: 8
save_freq: 250 steps
ema_decay: 0.99

spectrum: {sample_rate: 16000, hop_length: 160, win_length: 640}
speaker: {dim: 64}

decoder_params:
  width: 64
  latent_channels: 32
  segment_frames: 16
  prior: {filter_channels: 256, dropout: 0.0, window: 16}
  posterior: {channels: 48}
  flow: {channels: 48}
  generator: {channels: 128, upsample_rates: [10, 4, 2, 2], upsample_kernels: [20, 8, 4, 4]}
  discriminator: {period_channels: [8, 16, 32, 64], scale_channels: [8, 16, 32, 64, 64]}

optimizer: {lr: 1.0e-3}
scheduler: {warmup_steps: 50}
