# `voice_flow` at 48 kHz, for recordings that have sound above 8 kHz. Any other config can take the same `spectrum`.
extends: voice_flow
config_version: 1

spectrum: {sample_rate: 48000, hop_length: 480, win_length: 1920, n_fft: 2048, n_mels: 128}
