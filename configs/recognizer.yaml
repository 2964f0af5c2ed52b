# A content encoder of your own, sized for a laptop CPU. A decoder takes it with content.type=recognizer content.name=RUN.
extends: base
config_version: 1
trainer: RecognizerTrainer

epochs: null
max_steps: 7000  # for a better encoder, raise this and scheduler.total_steps
batch_frames: 3200
fp16_run: true
valid_freq: 1000 steps
save_freq: 5 minutes
best_by: loss
content: {layer: 6}  # the teacher

decoder_params:
  encoder: {width: 192, filter_channels: 576, layers: 10, kernel: 7, bottleneck: 128}
  reader_layers: 2
  alphabet: null  # gathered from the transcripts
  prior: null     # {text: sentences.txt}, or {type: huggingface, name: distilbert/distilgpt2}
  matching: null  # with a prior, {start_step: 5000} learns from speech that has no transcript

optimizer: {lr: 2.0e-3, betas: [0.9, 0.98], weight_decay: 0.05}
scheduler: {type: linear, warmup_steps: 300, total_steps: 7000, floor: 0.02}
clip_norm: 1.0
losses: {ctc: 0.3, teacher: 1.0, matching: 0.1}
