"""Metrics of the F0 contour. pYIN tracks it, since the tracker that conditions a model should not also score it."""

import numpy as np

from util.audio.core import RATE, Audio, to_16k
from util.audio.features import FrameClock

_HOP = 160
TRACK_CLOCK = FrameClock(_HOP / RATE)
_LOWEST_HZ, _HIGHEST_HZ = 50, 1100
_STEP_SEMITONES = 0.2  # pYIN's resolution; halving it would take four times as long
_FEWEST_FRAMES = 10
_IN_TUNE_CENTS = 50
_UNVOICED = {"pitch_error": 1200.0, "f0_correlation": 0.0}


def track_pitch(audio: Audio, highest_hz: float = _HIGHEST_HZ) -> np.ndarray:
    """Return F0 in Hz (T,) on TRACK_CLOCK, with NaN in unvoiced frames."""
    import librosa

    return librosa.pyin(
        to_16k(audio),
        fmin=_LOWEST_HZ,
        fmax=highest_hz,
        sr=RATE,
        frame_length=1024,
        hop_length=_HOP,
        resolution=_STEP_SEMITONES,
    )[0]


def compare_pitch(found: np.ndarray, source: np.ndarray, intended: np.ndarray) -> dict[str, float]:
    """Compute voicing error, pitch error and F0 correlation from tracks (T,) in Hz that are NaN where unvoiced.

    A metric is left out if the source has too few voiced frames. Output of another length than the source has no frames
    to pair and gets no metrics, unless it has lost all voicing.
    """
    if abs(len(found) - len(source)) > 1:
        is_lost = (~np.isnan(found)).sum() < _FEWEST_FRAMES <= (~np.isnan(source)).sum()
        return dict(_UNVOICED) if is_lost else {}
    frames = min(len(found), len(source), len(intended))
    found, source, intended = (np.log2(track[:frames]) for track in (found, source, intended))
    metrics = {"voicing_error": float(np.mean(np.isnan(found) != np.isnan(source)))}
    voiced = ~np.isnan(found + source + intended)
    if voiced.sum() >= _FEWEST_FRAMES:
        found, source, intended = found[voiced], source[voiced], intended[voiced]
        metrics["pitch_error"] = 1200 * float(np.abs(found - intended).mean())
        if np.ptp(source) > 0:  # a monotone has kept nothing of an F0 contour
            metrics["f0_correlation"] = float(np.corrcoef(found, source)[0, 1]) if np.ptp(found) > 0 else 0.0
    elif (~np.isnan(source + intended)).sum() >= _FEWEST_FRAMES:  # leaving it out would flatter a system that whispers
        metrics |= _UNVOICED
    return metrics


def share_in_tune(found: np.ndarray, intended: np.ndarray) -> float | None:
    """Return the share of the voiced frames of `intended` that `found` has within 50 cents, or None if too few."""
    frames = min(len(found), len(intended))
    if (sung := ~np.isnan(intended[:frames])).sum() < _FEWEST_FRAMES or abs(len(found) - len(intended)) > 1:
        return None
    return float(np.mean(1200 * np.abs(np.log2(found[:frames] / intended[:frames]))[sung] <= _IN_TUNE_CENTS))
