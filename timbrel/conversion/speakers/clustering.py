"""Grouping pieces of speech by speaker.

Ward's method makes too many clusters. The nearest two are then merged until all are far apart, and after each merge
every piece chooses again, together with its neighbours. A distance is the squared one between two centroids over the
variance within clusters, so that the thresholds do not depend on the embedding's scale.
"""

from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse import coo_array, csr_array, eye_array

from timbrel.conversion.speakers.segmentation import PERIOD, WINDOW_FRAMES, Pieces

SAME_SPEAKER = 0.72  # a distance
MOST_SPEAKERS = 20
_LEAST_SECONDS, _CLUSTER_SECONDS = 2.5, 3.0  # of a speaker, and for each first cluster
_CLEAR_SECONDS, _INDEPENDENT_SECONDS = 0.8, 1.2  # of a piece that may define a speaker, and of one sample
_PAUSE_SECONDS = 0.5  # over which a neighbour's vote fades
_NEIGHBOUR, _SAME_LABEL, _OTHER_LABEL, _TOLD_APART = 0.2, 0.1, -0.15, 0.2  # weights of the segmentation's hints
_MOST_LINKED, _ROUNDS = 2500, 4  # Ward's memory grows with the square of the pieces


@dataclass(frozen=True, eq=False)
class Clusters:
    """Each piece's speaker (P,), and the speakers' mean embeddings (K, dim) and seconds (K,) of clear speech."""

    labels: np.ndarray
    centroids: np.ndarray
    seconds: np.ndarray
    variance: float

    def distances(self, other: "Clusters") -> np.ndarray:
        """Measure the distances (K, other's K), less what the few samples of each centroid would add by chance."""
        squared = np.square(self.centroids[:, None] - other.centroids).sum(axis=2)
        return squared / self.variance - _INDEPENDENT_SECONDS * (1 / self.seconds[:, None] + 1 / other.seconds)


def cluster(
    pieces: Pieces, count: int | None = None, same: float = SAME_SPEAKER, least: float = _LEAST_SECONDS
) -> Clusters:
    """Find `count` speakers in one or more pieces, or those who are `same` apart and have `least` seconds."""
    twins, neighbours, same_label, other_label = _links(pieces)
    itself, vectors, alone = eye_array(len(pieces)), pieces.vectors, pieces.seconds_alone.clip(0.05)
    is_clear = alone > min(_CLEAR_SECONDS, alone.max() / 2)
    weights, weighted = is_clear * alone / (1 + twins.sum(axis=1)), alone[:, None] * vectors
    hints = _NEIGHBOUR * neighbours + _SAME_LABEL * same_label + _OTHER_LABEL * other_label
    votes = (itself + twins + hints) @ weighted

    chosen = np.flatnonzero(is_clear)[:: 1 + is_clear.sum() // _MOST_LINKED]
    most = max(2 * (count or 0), int(min(weights.sum() / _CLUSTER_SECONDS, 10 + weights.sum() / 60, MOST_SPEAKERS)))
    labels = np.full(len(pieces), -1)
    smoothed = _unit(((itself + twins + neighbours) @ weighted)[chosen])
    labels[chosen] = fcluster(linkage(smoothed, "ward"), max(most, 1), "maxclust") if len(chosen) > 1 else 0
    while True:
        for _ in range(_ROUNDS):
            labels = (votes @ _unit(_members(labels, weights) @ vectors).T).argmax(axis=1)
        members = _members(labels, weights)
        labels = np.where(members.any(axis=0), members.argmax(axis=0), (votes @ _unit(members @ vectors).T).argmax(1))
        found = _measured(labels, members, vectors)
        if len(members) <= (count or 1):
            return found
        apart, together = (members @ (links @ members.T) for links in (other_label, same_label))
        distances = found.distances(found) + _TOLD_APART * apart / (apart + together + 0.5)
        np.fill_diagonal(distances, np.inf)
        merged, is_small = distances.min(axis=1).argmin(), found.seconds.min() < least
        if distances.min() > same and is_small:
            merged = found.seconds.argmin()
        elif distances.min() > same and count is None:
            return found
        labels[labels == merged] = distances[merged].argmin()


def _members(labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each piece's weight in each cluster that has any, (K, P)."""
    return (labels == np.unique(labels[(weights > 0) & (labels >= 0)])[:, None]) * weights


def _measured(labels: np.ndarray, members: np.ndarray, vectors: np.ndarray) -> Clusters:
    seconds = members.sum(axis=1)
    centroids = members @ vectors / seconds[:, None]
    scatter = (1 - np.square(centroids).sum(axis=1)) @ seconds
    variance = scatter / max(seconds.sum() - _INDEPENDENT_SECONDS * len(seconds), 0.5)
    return Clusters(labels, centroids, seconds, max(float(variance), 1e-4))


def _links(pieces: Pieces) -> list[csr_array]:
    """Relate the pieces (P, P): by shared time across windows, as neighbours, and as of the same or another label."""
    window, speaker, (start, end) = pieces.window, pieces.local_speaker, pieces.bounds.T
    reach = np.searchsorted(window, window + WINDOW_FRAMES) - np.arange(len(pieces)) - 1
    one = np.repeat(np.arange(len(pieces)), reach)
    other = one + 1 + np.concatenate([np.arange(count) for count in reach])
    shared = np.minimum(end[one], end[other]) - np.maximum(start[one], start[other])
    is_same_window = window[one] == window[other]
    is_same_label = is_same_window & (speaker[one] == speaker[other])
    kinds = [
        ~is_same_window * shared.clip(0) / np.maximum((end - start)[one], (end - start)[other]),
        is_same_label * np.where(shared == 0, 1, np.exp(shared.clip(max=0) * PERIOD / _PAUSE_SECONDS) / 2),
        is_same_label,
        is_same_window & ~is_same_label,
    ]
    halves = (coo_array((kind.astype(np.float32), (one, other)), (len(pieces),) * 2).tocsr() for kind in kinds)
    return [half + half.T for half in halves]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)
