"""Voice activity detection, and cutting a recording into segments at its pauses."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import scipy  # whose submodules load when they are first used

from util.audio.core import LEVEL_WINDOW_SECONDS, SILENT_LEVEL, active_power
from util.audio.features import PITCH, VOICED

if TYPE_CHECKING:  # the workers that scan recordings do without torch
    from util.audio.spectrum import Spectrum

MIN_SECONDS = 0.2
MAX_SEGMENT_SECONDS = 20.0  # which bounds a batch's memory

MARGIN_SECONDS = 0.25  # beside a voice, for weak consonants and its tail
_SHORTEST_SECONDS = 0.05  # less is a click, or a slip of the pitch tracker
_HUM_HZ, _HUM_WIDTH = np.array([50.0, 60.0, 100.0, 120.0]), 0.012  # the nearest notes of the scale are 2% away
_STEADY_SECONDS = 0.75  # on both sides; speech dips more often than this


def _windows(seconds: float) -> int:
    return round(seconds / LEVEL_WINDOW_SECONDS)


_LONGEST, _SHORTEST_CUT = _windows(MAX_SEGMENT_SECONDS), _windows(4.0)
_MARGIN = _windows(0.5)  # this much of a pause is kept, for the speech's tail and so that a model learns silence
_LONG_EDGE, _LONG_PAUSE = _windows(1.5), _windows(3.0)
_CUT_WIDTH = _windows(0.3)  # wider than the closure of a stop consonant
_NOISE_PERCENTILE, _ABOVE_NOISE = 10, 4.0
_QUIETEST_SOUND, _LOUDEST_PAUSE = 1e-4, 0.03  # shares of the speech's power
_QUIETEST_SEGMENT = 1e-3  # levelling would make a lone breath as loud as speech


def has_sound(power: np.ndarray) -> np.ndarray:
    """Tell from the mean squares (W,) of a recording's windows which of them stand out from the room's noise."""
    speech, noise = active_power(power), _noise_floor(power)
    return power > np.clip(_ABOVE_NOISE * noise, _QUIETEST_SOUND * speech, _LOUDEST_PAUSE * speech)


def find_segments(power: np.ndarray) -> list[tuple[int, int]]:
    """Return the start and end window of each segment, which leave out long pauses and lone noises."""
    sound, speech = has_sound(power), active_power(power)
    stretches = [segment for stretch in _stretches(sound) for segment in _cut(power, *stretch)]
    return [
        (start, end)
        for start, end in stretches
        if sound[start:end].sum() >= _windows(MIN_SECONDS)
        and active_power(power[start:end]) > _QUIETEST_SEGMENT * speech
    ]


def quietest(power: np.ndarray, window: np.ndarray) -> int:
    """Return the first index around which `power` (W,) is lowest, as weighted by a `window` of odd length."""
    return int(np.convolve(power, window, "valid").argmin()) + len(window) // 2


def _stretches(sound: np.ndarray) -> Iterator[tuple[int, int]]:
    places = np.flatnonzero(sound)
    for run in np.split(places, np.flatnonzero(np.diff(places) > _LONG_PAUSE) + 1):
        start, end = int(run[0]), int(run[-1]) + 1
        yield (
            start - _MARGIN if start > _LONG_EDGE else 0,
            end + _MARGIN if len(sound) - end > _LONG_EDGE else len(sound),
        )


def _cut(power: np.ndarray, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Cut a stretch into segments of at most MAX_SEGMENT_SECONDS, each time at the quietest moment that fits."""
    while end - start > _LONGEST:
        first, last = start + _SHORTEST_CUT, min(start + _LONGEST, end - _SHORTEST_CUT)
        # Backwards, for the latest of equally quiet places, so that steady sound gives few segments.
        cut = last - 1 - quietest(power[first:last][::-1], np.hanning(_CUT_WIDTH + 2)[1:-1])
        yield start, cut
        start = cut
    yield start, end


def frame_power(wave: np.ndarray, spectrum: "Spectrum", frames: int) -> np.ndarray:
    """Return the mean square (frames,) around each frame of `wave` (N,), which is at `spectrum.sample_rate`."""
    half = round(LEVEL_WINDOW_SECONDS * spectrum.sample_rate / 2)
    centres = np.minimum(np.arange(frames) * spectrum.hop_length + spectrum.first_centre, len(wave) - 1)
    starts, ends = np.maximum(centres - half, 0), np.minimum(centres + half, len(wave))

    def means(values: np.ndarray) -> np.ndarray:
        sums = np.concatenate([[0], np.cumsum(values, dtype=np.float64)])
        return (sums[ends] - sums[starts]) / (ends - starts)

    # An offset is no sound.
    return np.maximum(means(np.square(wave, dtype=np.float64)) - means(wave) ** 2, 0).astype(np.float32)


def above_noise_floor(wave: np.ndarray, spectrum: "Spectrum", frames: int) -> np.ndarray:
    """Tell whether each frame rises above this stretch's steady noise. Rumble is unsteady, so it is filtered out."""
    power = frame_power(np.diff(wave, prepend=wave[:1]), spectrum, frames)
    steady = scipy.ndimage.grey_opening(power, window_frames(_STEADY_SECONDS, spectrum.clock.period))  # such as a fan
    return power > _ABOVE_NOISE * np.maximum(steady, _audible_noise_floor(power))


def above_room_noise(power: np.ndarray) -> np.ndarray:
    """Tell whether each frame (T,) of a whole recording is clearly louder than its quietest ones."""
    return power > _ABOVE_NOISE * _audible_noise_floor(power)


def find_voice(power: np.ndarray, rising: np.ndarray, prosody: np.ndarray, period: float) -> np.ndarray:
    """Tell whether each frame (T,) of a whole recording holds a voice. `rising` is from `above_noise_floor`.

    A whisper or a consonant rises above the noise. A held note, or speech in loud noise, may only have its pitch.
    """
    if (overall := active_power(power)) <= SILENT_LEVEL**2:
        return np.zeros(len(power), bool)
    is_hum = np.any([np.abs(prosody[:, PITCH] / hz - 1) < _HUM_WIDTH for hz in _HUM_HZ], axis=0)
    is_loud = above_room_noise(power) | ((power > _LOUDEST_PAUSE * overall) & ~is_hum)
    found = ((prosody[:, VOICED] > 0) & is_loud) | (rising & (power > _QUIETEST_SOUND * overall))
    return scipy.ndimage.median_filter(found, window_frames(_SHORTEST_SECONDS, period), mode="constant")


def speech_power(power: np.ndarray, voice: np.ndarray, period: float) -> float:
    """Average the `power` (T,) of the frames near a voice, without the pauses. `voice` must hold somewhere."""
    return active_power(power[widened(voice, MARGIN_SECONDS, period)])


def widened(frames: np.ndarray, seconds: float, period: float) -> np.ndarray:
    """Return for each of `frames` (T,) the greatest value within `seconds` of it."""
    return scipy.ndimage.maximum_filter1d(frames, window_frames(seconds, period))


def smoothed(frames: np.ndarray, seconds: float, period: float) -> np.ndarray:
    """Return for each of `frames` (T,), which must not be negative, the mean within `seconds` of it."""
    means = scipy.ndimage.uniform_filter1d(frames.astype(np.float64), window_frames(seconds, period))
    return np.where(widened(frames, seconds, period) > 0, np.maximum(means, 0), 0)  # a running sum is inexact


def window_frames(seconds: float, period: float) -> int:
    """Count the frames of a window that reaches `seconds` to both sides."""
    return 2 * round(seconds / period) + 1


def _noise_floor(power: np.ndarray) -> float:
    return float(np.percentile(power, _NOISE_PERCENTILE)) if len(power) else np.inf


def _audible_noise_floor(power: np.ndarray) -> float:
    """Return the noise floor without digital silence, which says nothing of the room."""
    return _noise_floor(power[power > SILENT_LEVEL**2])
