# A network at the frame rate that filters an oscillator and noise, straight to 48 kHz.
extends: base
config_version: 1
trainer: SourceFilterTrainer

epochs: null
max_minutes: 5
batch_size: 16
crop_frames: 96
fp16_run: true
valid_freq: 500 steps
valid_items: 24
best_by: envelope  # the spectral distance would count the postfilter as an error
save_freq: 0.25 minutes
keep_checkpoints: 4
show_freq: 100

spectrum: {sample_rate: 48000, hop_length: 480, win_length: 1440, n_fft: 2048, n_mels: 128}
content: {type: whisper, name: openai/whisper-small, layer: 6}  # higher layers lose the words of other languages
prosody: {fmax: 1600.0}
prosody_inputs: [pitch]  # a source's energy would bring its noise and echo along

decoder_params: {width: 256, layers: 5, filter_channels: 512}

optimizer: {lr: 2.0e-3, betas: [0.9, 0.98], weight_decay: 0.1}
scheduler: {type: noam, warmup_steps: 200}
clip_norm: 1.0
