"""The causal encoder's input in training: speech at another speed and level, with a simulated room and noise."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from util.audio import rooms
from util.audio.core import RATE, SPEECH_LEVEL, Audio
from util.seeds import derive_seed

_SPEEDS = (16 / 20, 16 / 18, 1.0, 1.0, 16 / 15, 16 / 14)  # resampling shifts pitch and formants too
_SNR_DB, _GAIN_DB, _MICROPHONE_DB = (3.0, 35.0), (-28.0, 12.0), 3.0
# These are shares of the items, and those of the last line are shares of the noisy items.
_SILENT, _LATE, _REVERBERANT, _NOISY, _NARROWBAND = 0.04, 0.15, 0.4, 0.6, 0.1
_BABBLE, _CLATTER, _WHINE = 0.2, 0.3, 0.2


class EncoderInput(NamedTuple):
    """A batch of audio for the encoder, with what is needed to align the teachers' frames to it."""

    wave: Tensor  # (B, N) at 16 kHz
    speed: float  # relative to the recordings
    onset: Tensor  # (B, 1): the speech before this sample is left out, as before someone begins to talk


def resampled(wave: Tensor, rate: int, speed: float = 1.0) -> EncoderInput:
    """Resample (B, N) to 16 kHz, so that it plays at about `speed`."""
    length = round(wave.size(1) * RATE / rate / speed)
    samples = torch.fft.irfft(torch.fft.rfft(wave, norm="forward"), length, norm="forward")
    return EncoderInput(samples, wave.size(1) * RATE / rate / length, wave.new_zeros(len(wave), 1))


def augmented(wave: Tensor, rate: int, seeds: Sequence[int]) -> EncoderInput:
    """Degrade clean samples (B, N) at the standard level. One speed holds for the batch, which keeps it rectangular."""
    clean, speed, _ = resampled(wave, rate, _SPEEDS[derive_seed(*seeds, "speed") % len(_SPEEDS)])
    randoms = (np.random.default_rng(derive_seed(seed, "room")) for seed in seeds)
    waves, onsets = zip(*map(_degraded, clean.cpu().numpy(), randoms), strict=True)
    return EncoderInput(clean.new_tensor(np.stack(waves)), speed, clean.new_tensor(onsets)[:, None])


def _degraded(clean: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, float]:
    """Return one item's degraded samples (N,), and the sample at which its speech begins."""
    length = len(clean)
    onset = length * (2 if random.random() < _SILENT else random.uniform(0, 0.6) * (random.random() < _LATE))
    audio = Audio(clean * (np.arange(length) >= onset), RATE)
    if random.random() < _REVERBERANT:
        audio = rooms.reverberate(audio, rooms.random_room(RATE, random))
    if onset or random.random() < _NOISY:
        noises = [rooms.random_noise(Audio(clean, RATE), _BABBLE, random)]
        for draw, share in (rooms.random_clatter, _CLATTER), (rooms.random_whine, _WHINE):
            if random.random() < share:
                noises.append(draw(length, RATE, random))
        mixture = 10 ** random.uniform(-1, 0, len(noises)) @ np.stack(noises)
        audio = rooms.add_noise(audio, mixture, random.uniform(*_SNR_DB), SPEECH_LEVEL)
    wave = rooms.equalise(audio.samples, RATE, _MICROPHONE_DB, random)
    if random.random() < _NARROWBAND:
        wave = rooms.apply_gains(wave, 1 / (1 + (np.fft.rfftfreq(length, 1 / RATE) / random.uniform(3400, 7000)) ** 24))
    return (wave * 10 ** (random.uniform(*_GAIN_DB) / 20)).clip(-1, 1), onset
