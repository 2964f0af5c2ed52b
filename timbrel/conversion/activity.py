"""Telling a voice from the pauses around it. A decoder has heard little but speech, and would make speech of noise."""

import numpy as np
from scipy.ndimage import grey_opening, maximum_filter1d, median_filter, uniform_filter1d

from util.audio import LEVEL_WINDOW_SECONDS, SILENT_LEVEL, active_power
from util.extractor import PITCH, VOICED
from util.spectrum import Spectrum

_NOISE_PERCENTILE, _ABOVE_NOISE = 10, 4.0
_LOUDEST_PAUSE, _QUIETEST_UNVOICED = 0.03, 1e-4  # shares of the recording's power
_SHORTEST_SECONDS = 0.05  # less is a click, or a slip of the pitch tracker
_HUM_HZ, _HUM_WIDTH = np.array([50.0, 60.0, 100.0, 120.0]), 0.012  # the nearest notes of the scale are 2% away
_STEADY_SECONDS = 0.75  # on both sides; speech dips more often than this


def frame_power(wave: np.ndarray, spectrum: Spectrum, frames: int) -> np.ndarray:
    """Mean squares (frames,) around each frame of `wave` (N,), which is at the spectrum's rate."""
    half = round(LEVEL_WINDOW_SECONDS * spectrum.sample_rate / 2)
    centres = np.minimum(np.arange(frames) * spectrum.hop_length + spectrum.first_centre, len(wave) - 1)
    starts, ends = np.maximum(centres - half, 0), np.minimum(centres + half, len(wave))

    def means(values: np.ndarray) -> np.ndarray:
        sums = np.concatenate([[0], np.cumsum(values, dtype=np.float64)])
        return (sums[ends] - sums[starts]) / (ends - starts)

    # An offset is no sound.
    return np.maximum(means(np.square(wave, dtype=np.float64)) - means(wave) ** 2, 0).astype(np.float32)


def stands_out(wave: np.ndarray, spectrum: Spectrum, frames: int) -> np.ndarray:
    """Whether each frame rises above the steady noise of this stretch. Rumble is unsteady, so it is filtered out."""
    power = frame_power(np.diff(wave, prepend=wave[:1]), spectrum, frames)
    steady = grey_opening(power, _width(_STEADY_SECONDS, spectrum.clock.period))  # as of a fan that runs for a while
    return power > _ABOVE_NOISE * np.maximum(steady, _noise(power))


def find_voice(power: np.ndarray, rising: np.ndarray, prosody: np.ndarray, period: float) -> np.ndarray:
    """Whether each frame (T,) of a whole recording holds a voice. `rising` is what `stands_out` gave.

    A whisper or a consonant rises above the noise. A held note, or speech in loud noise, may only have its pitch.
    """
    if (overall := active_power(power)) <= SILENT_LEVEL**2:
        return np.zeros(len(power), bool)
    is_hum = np.any([np.abs(prosody[:, PITCH] / hz - 1) < _HUM_WIDTH for hz in _HUM_HZ], axis=0)
    is_loud = (power > _ABOVE_NOISE * _noise(power)) | ((power > _LOUDEST_PAUSE * overall) & ~is_hum)
    found = ((prosody[:, VOICED] > 0) & is_loud) | (rising & (power > _QUIETEST_UNVOICED * overall))
    return median_filter(found, _width(_SHORTEST_SECONDS, period), mode="constant")


def widened(frames: np.ndarray, seconds: float, period: float) -> np.ndarray:
    """The greatest of `frames` (T,) within `seconds` of each."""
    return maximum_filter1d(frames, _width(seconds, period))


def smoothed(frames: np.ndarray, seconds: float, period: float) -> np.ndarray:
    """Their mean within `seconds` of each, for values that are not negative."""
    means = uniform_filter1d(frames.astype(np.float64), _width(seconds, period))
    return np.where(widened(frames, seconds, period) > 0, np.maximum(means, 0), 0)  # a running sum leaves crumbs


def _width(seconds: float, period: float) -> int:
    return 2 * round(seconds / period) + 1


def _noise(power: np.ndarray) -> float:
    """Digital silence says nothing of the room."""
    audible = power[power > SILENT_LEVEL**2]
    return float(np.percentile(audible, _NOISE_PERCENTILE)) if len(audible) else np.inf
