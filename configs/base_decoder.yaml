# A source-filter decoder on many speakers, for voices to start from. The shipped one was trained so.
extends: source_filter
config_version: 1

max_minutes: null
max_steps: 6000
split: {valid: 0.005, test: 0}
valid_freq: 1000 steps
valid_previews: 0
keep_checkpoints: 3
scheduler: {type: linear, warmup_steps: 200, total_steps: 6000, floor: 0.05}
