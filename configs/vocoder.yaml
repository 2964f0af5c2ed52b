# The trainable vocoder, sized for a laptop CPU. Add mel_from=RUN to tune it on that decoder's own output.
extends: base
config_version: 1
trainer: VocoderTrainer

epochs: null
max_minutes: 15
batch_size: 12
crop_frames: 40
valid_freq: 500 steps
valid_items: 24
valid_conversions: 12
best_by: naturalness  # a spectral distance does not reward what the discriminators add
save_freq: 5 minutes
content: {type: cepstral}  # a vocoder reads none, and this one costs nothing

decoder_params:
  segment_frames: 40
  generator: {channels: 128, filter_channels: 384, layers: 4}
  discriminator:
    start_step: 1000
    frames: 16
    periods: [2, 3, 5]
    period_channels: [8, 16, 32]
    windows_ms: [8, 32]
    spectrum_channels: 8

optimizer: {lr: 2.0e-3, betas: [0.8, 0.99], weight_decay: 0.01}
scheduler: {type: noam, warmup_steps: 200}
clip_norm: 100.0
