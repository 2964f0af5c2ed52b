"""Giving a conversion the vocal effort of its source, as the alpha ratio: the power above 1 kHz over that below."""

import numpy as np
import scipy  # whose submodules load when they are first used
from scipy.ndimage import find_objects, label

from timbrel.conversion.analysis.cues import stft
from util.audio.core import RATE, Audio
from util.audio.vad import widened

_LOWEST_HZ, _SPLIT_HZ, _HIGHEST_HZ = 60, 1000, 5000
_FFT = 512
_PAUSE_SECONDS = 0.5  # between phrases
_SHORT_SECONDS = 0.1  # of voice, in which the ratio says as much of the vowel as of the effort
_MOST_DB = 15.0


def spectra(audio: Audio, frames: int, period: float) -> np.ndarray:
    """Return the magnitudes (frames, 257) up to 8 kHz, of frames `period` seconds apart."""
    hop = round(period * RATE)
    wave = audio.at_rate(RATE)[: frames * hop]
    return np.abs(stft(np.pad(wave, (_FFT // 2, frames * hop - len(wave) + _FFT // 2)), _FFT, hop)[:frames])


def alpha_ratio(magnitudes: np.ndarray) -> float:
    """Measure the alpha ratio in dB of some frames' `spectra`."""
    edges = [round(hz * _FFT / RATE) for hz in (_LOWEST_HZ, _SPLIT_HZ, _HIGHEST_HZ)]
    low, high, _ = np.add.reduceat(np.square(magnitudes).sum(axis=0), edges) + 1e-20
    return float(10 * np.log10(high / low))


def alpha_difference(source: np.ndarray, converted: np.ndarray) -> float:
    """Measure by how many dB the source's alpha ratio exceeds its conversion's, from the `spectra` of both.

    Both say the same sounds, so the difference depends only on the two speakers, the microphone and the effort.
    """
    return alpha_ratio(source) - alpha_ratio(converted)


class Effort:
    """Keeps the alpha difference of one recording's phrases at `usual`, or without that at their median so far."""

    def __init__(self, usual: float | None, period: float) -> None:
        self._usual, self._period = usual, period
        self._differences, self._frames = list[float](), list[int]()

    def matched(self, converted: Audio, source: Audio, spoken: np.ndarray) -> np.ndarray:
        """Return the next chunk's samples (N,), with the treble of each phrase of `spoken` frames (T,) changed."""
        runs, _ = label(widened(spoken, _PAUSE_SECONDS / 2, self._period))
        if not (phrases := [run.start + np.flatnonzero(spoken[run]) for (run,) in find_objects(runs)]):
            return converted.samples
        own, new = (spectra(one, len(spoken), self._period) for one in (source, converted))
        differences = [alpha_difference(own[one], new[one]) for one in phrases]
        self._differences += differences
        self._frames += map(len, phrases)
        usual = np.median(np.repeat(self._differences, self._frames)) if self._usual is None else self._usual
        trust = [len(one) / (len(one) + _SHORT_SECONDS / self._period) for one in phrases]
        gains = 10 ** (((np.array(differences) - usual) * trust).clip(-_MOST_DB, _MOST_DB) / 20)
        if (gains == 1).all():
            return converted.samples
        samples, ends = converted.samples, np.ravel([one[[0, -1]] for one in phrases]) * self._period * converted.rate
        high_pass = scipy.signal.butter(4, _SPLIT_HZ, "highpass", fs=converted.rate, output="sos")
        treble = scipy.signal.sosfiltfilt(high_pass, samples)
        return (samples + treble * np.interp(np.arange(len(samples)), ends, np.repeat(gains - 1, 2))).astype(np.float32)
