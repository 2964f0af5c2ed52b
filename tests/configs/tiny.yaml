extends: base
ngpu: 0
epochs: 2
skip_other_speakers: false
split: {valid: 1.0e-9, test: 0}  # holds out one sentence, so an epoch of the small corpus is three steps
batch_size: 4
crop_frames: 40
show_freq: 2
valid_previews: 0
content: {type: cepstral}
speaker: {dim: 8}
vocoder: {iterations: 4}
optimizer: {lr: 5.0e-3}
scheduler: {type: noam, warmup_steps: 3}
