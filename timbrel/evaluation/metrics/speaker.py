"""Speaker verification from the cosines between speaker embeddings."""

from collections.abc import Sequence

import numpy as np

CENTROID_SECONDS = 60  # of a speaker's real speech, from which their centroid is taken


def centroid(embeddings: Sequence[np.ndarray]) -> np.ndarray:
    """Return the mean of the embeddings, scaled to unit length."""
    mean = np.mean(embeddings, axis=0)
    return mean / max(float(np.linalg.norm(mean)), 1e-12)


def equal_error_rate(cosines: np.ndarray, is_genuine: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the rate (R,) at which genuine trials are refused as often as the others are accepted.

    `cosines` and `is_genuine` are (N,); each row of `weights` (R, N) says how often each trial counts.
    Between two thresholds the rates are joined by a straight line. A row without both kinds of trial gives NaN.
    """
    order = np.argsort(cosines)
    ends = np.flatnonzero(np.append(np.diff(cosines[order]) > 0, True))  # no threshold lies between equal cosines

    def share_refused(kind: np.ndarray) -> np.ndarray:
        refused = np.pad(np.cumsum((weights * kind)[:, order], axis=1)[:, ends], ((0, 0), (1, 0)))
        with np.errstate(invalid="ignore"):
            return refused / refused[:, -1:]

    misses = share_refused(is_genuine)
    excess = misses - (1 - share_refused(~is_genuine))  # climbs from -1 to 1
    rows, after = np.arange(len(weights)), (excess >= 0).argmax(axis=1)
    below, above = excess[rows, after - 1], excess[rows, after]
    return misses[rows, after - 1] + (misses[rows, after] - misses[rows, after - 1]) * below / (below - above)
