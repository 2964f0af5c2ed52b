# The recipe of `timbrel clone`, which sets max_steps and scheduler.total_steps by the amount of speech.
extends: voice
config_version: 1

max_minutes: null
max_steps: 1000
batch_size: 8
valid_freq: 1000000 steps
valid_items: 1
valid_previews: 0
perturbation: {copies: 0}

# Noisy content stands in for other people's, and teaches the decoder to answer it with this person's sounds.
decoder_params: {content_noise: 1.1}
freeze: [network.summary]
optimizer: {lr: 7.0e-4, weight_decay: 0.0}
scheduler: {type: linear, warmup_steps: 5, total_steps: 1000, floor: 0.02}
ema_decay: 0.0
