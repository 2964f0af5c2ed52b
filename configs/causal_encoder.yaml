# The content encoder, pitch tracker and voice activity detector of live voices. The shipped one has these settings.
extends: base
config_version: 1
trainer: CausalEncoderTrainer

epochs: null
max_steps: 6400  # for a better encoder, raise this and scheduler.total_steps
batch_size: 8
crop_frames: 320
fp16_run: true
split: {valid: 0.005, test: 0}
valid_freq: 1000 steps
valid_items: 24
best_by: teacher
save_freq: 1000 steps
keep_checkpoints: 3
show_freq: 100

# As in source_filter.yaml, so that the two share their features.
spectrum: {sample_rate: 48000, hop_length: 480, win_length: 1440, n_fft: 2048, n_mels: 128}
content: {type: whisper, name: openai/whisper-small, layer: 6}  # the teacher
prosody: {fmax: 1600.0}

decoder_params:
  encoder: {width: 384, layers: 4, heads: 6, filter_channels: 1536, window: 40}
  pretrained: openai/whisper-tiny

optimizer: {lr: 8.0e-4, betas: [0.9, 0.98], weight_decay: 0.02}
scheduler: {type: linear, warmup_steps: 150, total_steps: 6400, floor: 0.02}
clip_norm: 1.0
