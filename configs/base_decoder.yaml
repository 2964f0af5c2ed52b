# Pretrains the adaptive decoder on many speakers, for voices to start from. See model/bases/README.md.
extends: voice
config_version: 1

single_speaker: false
base: null
max_minutes: null
max_steps: 10000
batch_size: 6
crop_frames: 960  # three quarters of each item are the reference for the fourth
split: {valid: 0.01, test: 0}
valid_freq: 500 steps
valid_previews: 0
save_freq: 500 steps
keep_checkpoints: 3

# An item's reference is then heard in other voices and rooms than the rest, as it is in a conversion.
perturbation: {copies: 1, splice: 2.4}

retrieval: 0.0
decoder_params: {pretraining: true}

optimizer: {type: muon, lr: 4.0e-3, betas: [0.9, 0.98], weight_decay: 0.1}
scheduler: {type: linear, warmup_steps: 100, total_steps: 10000, floor: 0.02}
ema_decay: 0.995
