# No paper sets this decoder's size. This one is for a GPU and many hours of speech.
extends: source_filter
config_version: 1

max_minutes: null
max_steps: 100000
batch_size: 64
crop_frames: 200
valid_freq: 2000 steps
save_freq: 5000 steps

decoder_params: {width: 512, layers: 8, filter_channels: 1536}
optimizer: {lr: 1.0e-3}
scheduler: {warmup_steps: 2000}
