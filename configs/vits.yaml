# VITS, sized to give speech after minutes on a laptop CPU. For a better voice, raise max_minutes.
extends: base
config_version: 1
trainer: VITSTrainer

epochs: null
max_minutes: 5
batch_size: 12
crop_frames: 96
fp16_run: true
valid_freq: 300 steps
save_freq: 5

decoder_params:
  width: 128
  latent_channels: 32
  segment_frames: 16
  prior: {layers: 3, heads: 2, filter_channels: 384, kernels: [3, 1], dropout: 0.0, window: 16}
  prior_knows_speaker: true  # so small a flow cannot change the voice alone
  speaker_dropout: 0.1
  posterior: {channels: 64, layers: 1, kernel: 3}
  flow: {couplings: 2, channels: 32, layers: 1, kernel: 3}
  # Filters pulses at the known pitch to a predicted mel spectrogram, where HiFi-GAN would have to learn to oscillate.
  generator: {type: source_filter, predicts: mel, channels: 128, filter_channels: 256, layers: 1, kernel: 7, bands: 64}
  discriminator:
    start_step: 5000  # they double the cost of a step, so they wait until the other losses have stopped falling
    frames: 12
    input_gain: 20.0  # speech then has an RMS of 1
    periods: [2, 3, 5, 7, 11]
    period_channels: [8, 16, 32, 64]
    scale_channels: [8, 16, 32, 64]
  sampling: {temperature: 0.3, guidance: 0.4, postfilter: 0.3}

optimizer: {lr: 3.0e-3, betas: [0.9, 0.98], weight_decay: 0.01, discriminator: {lr: 1.0e-3, betas: [0.8, 0.99]}}
scheduler: {type: noam, warmup_steps: 100}
clip_norm: 100.0
# With an adversarial weight of 1 and feature matching at 0.5, the discriminators lower the predicted MOS.
losses: {mel: 45.0, kl: 1.0, adversarial: 5.0, feature_matching: 2.0, discriminator: 1.0}
