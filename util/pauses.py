"""Where a recording has sound, and how to cut it into pieces at its pauses. Places are indices of 20 ms windows."""

from collections.abc import Iterator

import numpy as np

from util.audio import LEVEL_WINDOW_SECONDS, active_power

MIN_SECONDS = 0.2
MAX_PIECE_SECONDS = 20.0  # which bounds a batch's memory


def _windows(seconds: float) -> int:
    return round(seconds / LEVEL_WINDOW_SECONDS)


_LONGEST, _SHORTEST_CUT = _windows(MAX_PIECE_SECONDS), _windows(4.0)
_MARGIN = _windows(0.5)  # of a pause stays beside the speech, for its tail and so that a model learns silence
_LONG_EDGE, _LONG_PAUSE = _windows(1.5), _windows(3.0)
_CUT_WIDTH = _windows(0.3)  # wider than the closure of a stop consonant
_NOISE_PERCENTILE, _ABOVE_NOISE = 10, 4.0
_QUIETEST_SOUND, _LOUDEST_PAUSE = 1e-4, 0.03  # shares of the speech's power
_QUIETEST_PIECE = 1e-3  # levelling would make a lone breath as loud as speech


def has_sound(power: np.ndarray) -> np.ndarray:
    """For each window of this mean square (W,), whether it stands out from the room's noise."""
    speech, noise = active_power(power), np.percentile(power, _NOISE_PERCENTILE)
    return power > np.clip(_ABOVE_NOISE * noise, _QUIETEST_SOUND * speech, _LOUDEST_PAUSE * speech)


def find_pieces(power: np.ndarray) -> list[tuple[int, int]]:
    """Start and end of each. They leave out long pauses and lone noises, and none exceeds MAX_PIECE_SECONDS."""
    sound, speech = has_sound(power), active_power(power)
    stretches = [piece for stretch in _stretches(sound) for piece in _cut(power, *stretch)]
    return [
        (start, end)
        for start, end in stretches
        if sound[start:end].sum() >= _windows(MIN_SECONDS) and active_power(power[start:end]) > _QUIETEST_PIECE * speech
    ]


def _stretches(sound: np.ndarray) -> Iterator[tuple[int, int]]:
    places = np.flatnonzero(sound)
    for run in np.split(places, np.flatnonzero(np.diff(places) > _LONG_PAUSE) + 1):
        start, end = int(run[0]), int(run[-1]) + 1
        yield (
            start - _MARGIN if start > _LONG_EDGE else 0,
            end + _MARGIN if len(sound) - end > _LONG_EDGE else len(sound),
        )


def _cut(power: np.ndarray, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Each time in the middle of the quietest moment that leaves both sides long enough."""
    while end - start > _LONGEST:
        first, last = start + _SHORTEST_CUT, min(start + _LONGEST, end - _SHORTEST_CUT)
        nearby = np.convolve(power[first:last], np.hanning(_CUT_WIDTH + 2)[1:-1], "valid")
        # The latest of equally quiet places, so that steady sound gives few pieces.
        cut = first + len(nearby) - 1 - int(nearby[::-1].argmin()) + _CUT_WIDTH // 2
        yield start, cut
        start = cut
    yield start, end
