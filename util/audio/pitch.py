"""A speaker's pitch range, and moving a contour from one range into another."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

F0_LIMITS = (30.0, 2100.0)  # Hz; a little wider than any tracker's range
SEMITONES = 12 / math.log(2)  # in one unit of ln Hz
_QUARTILES_PER_DEVIATION = 1.349
# One sentence shows a speaker's spread poorly, so the F0 contour is stretched or flattened only so far.
MAX_STRETCH = 1.5


@dataclass(frozen=True)
class PitchRange:
    """The median and deviation of ln(Hz) over voiced frames. Both come from quartiles, to ignore octave errors."""

    centre: float
    spread: float

    @classmethod
    def measure(cls, contours: Iterable[np.ndarray]) -> "PitchRange | None":
        """Measure the range from each recording's voiced F0 values in Hz, or return None if there are none.

        The spread is taken within recordings, since it is compared with that of a single source.
        """
        logs = [np.log(contour) for contour in contours if len(contour)]
        if not logs:
            return None
        low, high = np.percentile(np.concatenate([log - np.median(log) for log in logs]), [25, 75])
        return cls(float(np.median(np.concatenate(logs))), float(high - low) / _QUARTILES_PER_DEVIATION)

    @classmethod
    def blend(cls, ranges: Iterable[tuple["PitchRange | None", float]]) -> "PitchRange | None":
        """Return the weighted mean of those ranges that are known, or None if none is."""
        if not (known := [(one.centre, one.spread, weight) for one, weight in ranges if one is not None]):
            return None
        rows = np.array(known)
        return cls(*np.average(rows[:, :2], axis=0, weights=rows[:, 2]).tolist())


def move_pitch(pitch: np.ndarray, voiced: np.ndarray, target: PitchRange | None) -> np.ndarray:
    """Move the contour `pitch` (T,) in Hz into the range `target`, or leave it if either range is unknown."""
    return move_between(pitch, PitchRange.measure([pitch[voiced > 0]]), target)


def move_between(pitch: np.ndarray, source: PitchRange | None, target: PitchRange | None) -> np.ndarray:
    """Move a contour in Hz from the range `source` into `target`, or leave it if either is unknown."""
    if source is None or target is None:
        return pitch
    stretch = np.clip(target.spread / max(source.spread, 1e-6), 1 / MAX_STRETCH, MAX_STRETCH)
    return np.exp(target.centre + stretch * (np.log(pitch) - source.centre)).astype(np.float32)


def move_by_octaves(pitch: np.ndarray, source: PitchRange | None, target: PitchRange | None) -> np.ndarray:
    """Move a contour in Hz by the whole octaves that bring it nearest to `target`, which keeps a melody's key."""
    if source is None or target is None:
        return pitch
    return pitch * np.float32(2.0 ** round((target.centre - source.centre) / np.log(2)))
