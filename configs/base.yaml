# Every setting that all trainers share, at its default. Other configs start with `extends: base`.
config_version: 1
seed: 1234
deterministic: false  # true: only algorithms that give the same bits every time

# Data
data: null            # a folder, a manifest or one recording; null is the demo corpus. --data sets it.
                      # Several: [a, b], or [{path: a, weight: 3}, {path: b, weight: 1}]
single_speaker: false # true: all of the data is one person. auto: so too, unless a table or a published corpus names speakers
skip_other_speakers: true  # in the data of a single speaker, leave out whoever else is heard
sources: null         # others' speech, for a single speaker's conversions; null is the demo corpus. --sources sets it.
dump_dir: dump        # features are cached in dump_dir/timbrel
easyvc: null          # where an EasyVC config's data is; filled in from that config
split:
  valid: 0.05
  test: 0.05
  train_list: null    # a file that names the split's recordings, one a line
  valid_list: null
  test_list: null
  held_out_speakers: []  # never trained on; evaluation converts from them as unseen speakers
batch_size: 16        # items a process
batch_frames: null    # in place of batch_size: as many items as fit in this many frames, padding included
crop_frames: null     # train on a random stretch of each item; null is the whole item
first_epoch: shuffled # or short_to_long, which helps attention, or long_to_short, which reaches peak memory at once
balance_speakers: false  # true: every speaker is drawn equally often
perturbation:         # the content of altered copies of each recording, against leakage of the speaker
  copies: 0
  pitch: 9.0          # the most semitones, up or down
  formants: 1.25      # the greatest ratio, up or down
  room: 0.5           # the share of copies with noise and reverberation
  varied: false       # true: rooms, noises and microphones of many kinds; false is pink noise
  splice: null        # seconds after which an item goes on with another copy; null keeps to one
mel_from: null        # for a vocoder: a decoder's run, whose predicted mel spectrograms it trains on
num_workers: 0        # loader processes beside each training process

# Devices
ngpu: auto            # auto is every GPU present, 0 the CPU
nproc: 1              # processes on the CPU
fp16_run: false       # mixed precision, of the kind that the device has natively
compile: false        # torch.compile: it needs a compiler, and the first steps take a minute or more
distributed:
  backend: auto       # for the gradients: nccl on GPUs, else gloo
  rendezvous: null    # tcp://HOST:PORT or file://PATH; null is the launcher's, or a free local port
  timeout: 60.0       # seconds without a sign of life, after which a process counts as dead
  sync_batch_norm: false

# The run ends at the first of these. They count from its very start, across resumptions.
epochs: 1000
max_steps: null
max_minutes: null     # in the training loop; preparing data does not count
early_stopping: null  # validations in a row without a better best_by
max_skipped_steps: 25 # steps in a row whose loss or gradient is not finite

# Each *_freq also takes a unit: "500 steps", "2 epochs", "10 minutes".
verbosity: normal     # or quiet (warnings only), or debug (every step, with its recordings)
trackers: []          # also log to these: wandb, mlflow
show_freq: 50         # steps between reports
histogram_freq: null  # steps between histograms of the weights and gradients
valid_freq: 1         # epochs between validations
valid_items: 200      # the most items that a validation scores, in each set
valid_sets: {}        # further folders to score, by name: {noisy: /data/noisy}
valid_train_items: 0  # this many fixed training items are scored too, as the set "train", to show overfitting
valid_previews: 2     # items that get plots and audio
valid_judged: []      # metrics of converted speech to add: wer, cer, similarity, naturalness
valid_conversions: 6  # sentences converted for those
best_by: spectral_distance  # the metric that chooses best.pth: also loss, a loss's name, or one like wer
min_improvement: 0.0  # what best_by must gain to count, for early_stopping and the plateau schedule
save_freq: 1          # epochs between checkpoints
keep_checkpoints: 10  # besides best.pth
average_checkpoints: null  # the run ends by writing average.pth, the mean of this many last checkpoints

# Fine-tuning. A pattern names weights: network.decoder, "*.postnet.*"
base: null            # a pretrained base to start from, without -p: a shipped one's name, a file or a hub name
load_only_params: false  # true: -p takes the weights and nothing else
skip_weights: []      # patterns of weights that are then not loaded
freeze: []            # patterns of weights that are not trained
keep_speakers: true   # the checkpoint's speakers stay in the voice, even if the data lacks them

# The evaluation models that score converted speech, in validation and in `timbrel evaluate`. Each can be none.
judges:
  asr: openai/whisper-base  # a Whisper model: a hub name or a folder
  language: null      # such as en; null has Whisper tell it from the sources
  speaker: ge2e       # or ecapa or wavlm; or such a model's hub name or folder
  naturalness: distill_mos  # or utmos, dnsmos

# Optimisation. A subsection named after a phase overrides for that phase: optimizer.discriminator.lr
optimizer:
  type: adamw         # or adam, sgd, rmsprop; or muon, which is adamw but for large matrices
  lr: 2.0e-4          # the peak, reached when the warm-up ends
  betas: [0.9, 0.99]  # adam, adamw and muon
  momentum: null      # null is 0.9 for sgd, and 0 for rmsprop
  alpha: 0.99         # rmsprop's smoothing
  eps: 1.0e-8
  weight_decay: 0.0
scheduler:
  type: constant      # or noam, linear, step, exponential, cosine, cosine_restarts, plateau
  warmup_steps: 0
  total_steps: 500000 # where linear and cosine reach `floor`
  period_steps: null  # of step and cosine_restarts
  period_growth: 1    # each cosine restart is this many times as long as the last
  patience: 5         # plateau: validations without a better best_by before each cut
  lr_decay: 0.999875  # exponential: multiplies the learning rate each epoch
  anneal_steps: []    # with any type, the learning rate is cut past each of these steps
  anneal_rate: 0.3    # what a cut multiplies it by, also in step and plateau
  floor: 0.0          # the share of lr below which it never falls
accumulate: 1         # batches a process in each step
clip_norm: null       # the most that a phase's gradient norm may be
ema_decay: 0.999      # of the averaged weights that validate and convert; 0 is no averaging

# The parts around the decoder
spectrum:
  sample_rate: 16000
  hop_length: 160
  win_length: 640
  n_fft: 1024
  n_mels: 80
  fmin: 0.0
  fmax: null          # half the sample rate
  log_floor: 1.0e-5
  convention: timbrel # or EasyVC's (mel, ppgvc_mel, bigvgan_mel, vits_spec); a published vocoder sets its own
content:
  type: huggingface   # or whisper, unpadded; recognizer, a run of your own; or cepstral, which needs no download
  name: facebook/wav2vec2-base-960h  # wav2vec 2.0, HuBERT, ContentVec, WavLM or Whisper: a hub name or a folder
  layer: 8
  revision: null      # the run records the exact one
  float32: false      # true: no bfloat16 in it, even on a CPU where that is quicker
live_content: null    # a causal encoder that imitates the content, for streams; the decoder trains on both
content_units: null   # round the content to this many k-means units
prosody: {type: swift_f0, fmin: 50.0, fmax: 1100.0}  # or pyin
prosody_inputs: [pitch, energy]  # what the conditioning tells the decoder
prosody_bins: null    # quantise it into this many bins; null is continuous
speaker: {type: table, dim: 64}  # or an encoder, for voices never trained on: ge2e, xvector, ecapa
retrieval: 0.0        # what conversion takes without --retrieval
# For decoders that give a mel spectrogram. Also a vocoder's run, hub name or folder: vocoder=exp/vocoder/exp1
vocoder: {type: griffin_lim, iterations: 32}
