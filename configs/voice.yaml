# One voice from one person's recordings, to which anyone's speech or singing can be converted, from files or live.
extends: source_filter
config_version: 1
trainer: AdaptiveTrainer

single_speaker: auto  # subfolders are sessions, and not people
base: base_decoder
max_minutes: 4
valid_freq: 250 steps

live_content: {type: causal, name: causal_encoder, look_ahead: 0}
speaker: {type: table, dim: 3120}  # 48 keys, of 65 points each

# The decoder hears each sentence as someone else in a bad room would have said it, and learns the clean original.
perturbation: {copies: 2, pitch: 12.0, formants: 1.3, room: 0.5, varied: true}

retrieval: 0.35  # more loses the words of other languages
decoder_params: {layers: 3}

optimizer: {lr: 1.0e-3}
scheduler: {warmup_steps: 100}
ema_decay: 0.99
