"""A folder as EasyVC leaves it, made in NumPy from its formats and with none of Timbrel's extractors."""

import csv
from pathlib import Path

import librosa
import numpy as np
import soundfile
import yaml

from tests.helpers import demo_audio
from util.config.tree import merge

RATE, HOP, START = 24000, 240, 0.25
SPLITS = {"train_all": {"john": (1, 2, 3), "ljspeech": (1, 2, 3)}, "dev_all": {"john": (4,), "cori": (4,)}}
UNLISTED_SPLIT = {"eval_all": {"cori": (5, 6), "john": (5,)}}  # which no config names
HZ = {"john": 110.0, "ljspeech": 210.0, "cori": 180.0}


def magnitudes(wave, n_fft, window, padding, added=0.0):
    hann = librosa.util.pad_center(np.hanning(window + 1)[:-1], size=n_fft)
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(wave.astype(float), padding, "reflect"), n_fft)[::HOP]
    return np.sqrt(np.abs(np.fft.rfft(frames * hann)) ** 2 + added)


def spectrum_of(name, wave):
    def bands(magnitude, count, low, high):
        return (
            magnitude
            @ librosa.filters.mel(sr=RATE, n_fft=2 * magnitude.shape[1] - 2, n_mels=count, fmin=low, fmax=high).T
        )

    if name == "mel":
        return np.log10(bands(magnitudes(wave, 2048, 1200, 1024), 80, 80, 7600).clip(1e-10))
    if name == "vits_spec":
        return magnitudes(wave, 1024, 1024, 392, 1e-6)
    magnitude = magnitudes(0.95 * wave / np.abs(wave).max(), 1024, 1024, 392, 1e-9)
    if name == "bigvgan_mel":
        return np.log(bands(magnitude, 100, 0, 12000).clip(1e-5))
    return ((np.log(bands(magnitude, 80, 0, 8000).clip(1e-5)) + 12) / 14.5 * 8 - 4).clip(-4, 4)


def features_of(wave, speaker, random, contents):
    frames = len(wave) // HOP
    hz = HZ[speaker] * (1 + 0.1 * np.sin(np.arange(frames + 1) / 9)) * (np.arange(frames + 1) % 30 > 7)
    energy = np.linalg.norm(magnitudes(wave, 2048, 1200, 1024), axis=1)
    features = {name: spectrum_of(name, wave) for name in ("mel", "ppgvc_mel", "bigvgan_mel")}
    features |= {name: random.normal(size=(frames // repeat - 1, width)) for name, (width, repeat) in contents.items()}
    for name, width in (("utt_dvec", 256), ("utt_ecapa_tdnn", 192)):
        features[name] = np.random.default_rng(round(HZ[speaker])).random(width) ** 4 + 0.02 * random.random(width)
    features = {name: values.astype(np.float32) for name, values in {**features, "ppgvc_f0": hz}.items()}
    return {**features, "fastspeech2_pitch_energy": np.stack([hz, energy])}


def save(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, values)


def make_workspace(root, dataset="voices", splits=SPLITS | UNLISTED_SPLIT, contents=None):
    """`contents` gives each encoder's width, and the mel frames that one of its frames lasts."""
    contents, random, dumped = (
        contents or {"conformer_ppg": (144, 1), "hubert_soft": (256, 2)},
        np.random.default_rng(0),
        {},
    )
    for split, speakers in splits.items():
        rows = []
        for speaker, number in ((one, number) for one, numbers in speakers.items() for number in numbers):
            name, path, end = f"{speaker}_{number}", Path("wavs", speaker, f"{number}.wav"), 0.9 + number / 8
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            wave = 0.3 * demo_audio(speaker, number).at_rate(RATE)[: 2 * RATE]
            soundfile.write(root / path, wave, RATE, "FLOAT")
            rows.append([name, path.as_posix(), speaker, START, end, end - START])
            span = wave[round(START * RATE) : round(end * RATE)]
            for feature, values in features_of(span, speaker, random, contents).items():
                dumped[split, feature, speaker, f"{name}.npy"] = values
        (root / "data" / dataset / split).mkdir(parents=True)
        with (root / "data" / dataset / split / "metadata.csv").open("w", newline="") as file:
            csv.writer(file).writerows([["ID", "wav_path", "spk", "start", "end", "duration"], *rows])
    dump, training = root / "dump" / dataset, next(iter(splits))
    for place, values in dumped.items():
        save(dump.joinpath(*place), values)
    for feature, axis in (("mel", 0), ("bigvgan_mel", 0), ("fastspeech2_pitch_energy", 1)):
        every = np.concatenate([one for place, one in dumped.items() if place[:2] == (training, feature)], axis)
        mean, deviation = every.mean(axis, keepdims=True), every.std(axis, keepdims=True)
        statistics = np.concatenate([mean, deviation], axis)
        save(dump / training / feature / f"{training}.npy", statistics.reshape(4, 1) if axis else statistics)
        for (split, name, *rest), values in dumped.items():
            if name == feature:
                save(dump.joinpath(split, f"norm_{name}", *rest), (values - mean) / deviation)
    return root


_SHARED = """
dataset: voices
train_meta: data/voices/train_all/metadata.csv
dev_meta: data/voices/dev_all/metadata.csv
train_set: train_all
dev_set: dev_all
dump_dir: dump
ling_enc: conformer_ppg
spk_enc: utt_dvec
pros_enc: ppgvc_f0
epochs: !!int 1
batch_size: 4
num_workers: 0
ngpu: 0
fp16_run: !!bool False
drop_last: !!bool True
decoder_params: {prosodic_rep_type: continuous, prosodic_net: {hidden_dim: 16}}
"""
_DECODERS = {
    "FastSpeech2": """
trainer: FS2Trainer
mel_type: norm_mel
vocoder: vctk_hifigan
decoder_params:
  max_len: 900
  max_seq_len: 70
  spk_emb_dim: 256
  prenet: {conv_kernel_size: 5, dropout: 0.1}
  transformer: {encoder_layer: 1, decoder_layer: 2, encoder_hidden: 16, decoder_hidden: 16, conv_filter_size: 24}
  postnet: {idim: 80, odim: 80, n_layers: 2, n_chans: 12, n_filts: 3}
optimizer: {init_lr: !!float 1e-2, betas: [0.9, 0.99], weight_decay: 0.0}
scheduler: {warm_up_step: 25, anneal_steps: [40, 60], anneal_rate: 0.3}
losses: {alpha: 1.0}
""",
    "TacoAR": """
trainer: TacoARTrainer
mel_type: norm_bigvgan_mel
ling_enc: hubert_soft
spk_enc: utt_ecapa_tdnn
pros_enc: norm_fastspeech2_pitch_energy
decoder_params: {input_dim: 256, output_dim: 100, spk_emb_dim: 192, hidden_dim: 16, prenet_layers: 3, prenet_dim: 8,
  lstmp_layers: 1, lstmp_proj_dim: 12, encoder_type: ffn, resample_ratio: 1}
optimizer: {lr: !!float 1e-4, weight_decay: 0.0}
scheduler: {num_warmup_steps: 2, num_training_steps: 90}
""",
    "TacoMOL": """
trainer: TacoMOLTrainer
mel_type: ppgvc_mel
pros_enc: none
frames_per_step: 8
decoder_params: {bottle_neck_feature_dim: 144, spk_embed_dim: 256}
""",
    "VITS": """
trainer: VITSTrainer
mel_type: vits_spec
spec_max_len: 20
decoder_params: {input_dim: 144, hidden_channels: 8, inter_channels: 6, filter_channels: 12, n_layers: 1, n_layers_q: 3,
  resblock: 1, resblock_kernel_sizes: [3], resblock_dilation_sizes: [[1, 2]], upsample_initial_channel: 16,
  upsample_rates: [10, 6, 2, 2], upsample_kernel_sizes: [20, 12, 4, 4], segment_size: 1440,
  discriminator: {periods: [2], period_channels: [4], scale_channels: [4]}}
optimizer:
  generator: {lr: !!float 1e-4, betas: [0.8, 0.99], eps: !!float 1e-9}
  discriminator: {lr: !!float 3e-4, betas: [0.8, 0.99], eps: !!float 1e-9}
scheduler: {generator: {lr_decay: 0.9}, discriminator: {lr_decay: 0.8}}
losses: {mel: 40, kl: 2}
""",
    "GradTTS": """
trainer: GradTTSTrainer
mel_type: ppgvc_mel
mel_segment_length: 16
decoder_params: {n_feats: 80, n_enc_channels: 8, filter_channels: 12, n_enc_layers: 1, dec_dim: 8,
  use_prior_loss: false}
""",
    "DiffWave": """
trainer: DiffWaveTrainer
mel_type: vits_spec
spec_max_len: 10
decoder_params: {hidden_channels: 8, n_layers: 1, residual_channels: 4, residual_layers: 2, segment_size: 1200,
  infer_noise: [0.001, 0.5]}
""",
}
DECODERS = list(_DECODERS)


def write_config(folder, decoder, without=(), **changes):
    tree = merge(merge(yaml.safe_load(_SHARED), yaml.safe_load(_DECODERS[decoder])), {"decoder": decoder, **changes})
    path = folder / f"{decoder}.yaml"
    path.write_text(yaml.safe_dump({key: value for key, value in tree.items() if key not in without}))
    return path
