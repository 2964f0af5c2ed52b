# The network that keeps the music under a converted voice. The shipped one has these settings.
extends: base
config_version: 1
trainer: SeparatorTrainer

epochs: null
max_steps: 5000
batch_size: 6
crop_frames: 160
split: {valid: 0.03, test: 0}
valid_freq: 500 steps
valid_items: 24
best_by: mask
save_freq: 500 steps
keep_checkpoints: 3
show_freq: 100

spectrum: {hop_length: 256, win_length: 1024}
content: {type: cepstral}  # unused, and the quickest

decoder_params:
  music: null  # give a folder of music without singing
  noise: null  # and one of noises without voices

optimizer: {type: muon, lr: 3.0e-3, betas: [0.9, 0.98], weight_decay: 0.05}
scheduler: {type: linear, warmup_steps: 50, total_steps: 5000, floor: 0.02}
clip_norm: 1.0
ema_decay: 0.99
