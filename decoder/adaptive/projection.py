"""Finding the directions of the content that tell sounds apart and speakers alike, by linear discriminant analysis."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

_POOLS, _POOL_FRAMES = 24, 8000  # the speakers with the most speech, among whose frames the others' are matched
_MATCHED_SHARE = 0.7  # of an item's frames; the rest have no good match
_KEY_CHANNELS, _CONTEXT, _RIDGE, _ROUNDS = 96, 0.35, 1e-3, 2


def invariant_projection(items: Sequence[tuple[int, Tensor]], channels: int) -> Tensor:
    """Return a projection (D, channels) for standardised content (U, D), of which each item has its speaker's index.

    Each frame is paired with the nearest of another speaker. The projection keeps what varies most in speech relative
    to how much it differs in those pairs, and gives that difference a deviation of 1. Each round matches with the last.
    """
    by_speaker = defaultdict(list)
    for speaker, content in items:
        by_speaker[speaker].append(content)
    largest = sorted(by_speaker, key=lambda one: -sum(map(len, by_speaker[one])))[:_POOLS]
    total = _covariance([content for _, content in items])
    projection = torch.linalg.eigh(total).eigenvectors[:, -2 * _KEY_CHANNELS :].float()
    for _ in range(_ROUNDS):
        keys = {one: torch.cat([_keys(own, projection) for own in by_speaker[one]])[:_POOL_FRAMES] for one in largest}
        pools, differences = {one: torch.cat(by_speaker[one]) for one in largest}, []
        for number, (speaker, content) in enumerate(items):
            if others := [one for one in largest if one != speaker]:
                other = others[number % len(others)]
                similarity, nearest = (_keys(content, projection) @ keys[other].T).max(dim=1)
                best = similarity.topk(max(1, round(_MATCHED_SHARE * len(content)))).indices
                differences.append(content[best] - pools[other][nearest[best]])
        within = _covariance(differences) / 2 if differences else total
        whitening = torch.linalg.cholesky(within + _RIDGE * torch.eye(len(total))).inverse().T
        directions = (whitening @ torch.linalg.eigh(whitening.T @ total @ whitening).eigenvectors).float()
        projection = directions[:, -min(channels, _KEY_CHANNELS) :]
    return directions[:, -channels:]


def _covariance(parts: Sequence[Tensor]) -> Tensor:
    total = torch.zeros(parts[0].size(1), parts[0].size(1), dtype=torch.float64)
    return sum(((one.float().T @ one.float()).double() for one in parts), total) / sum(map(len, parts))


def _keys(content: Tensor, projection: Tensor) -> Tensor:
    """Return unit vectors (U, C) to match by, with some of their context and without the recording's mean."""
    keys = content.float() @ projection
    keys = keys - keys.mean(dim=0)
    return nn.functional.normalize(keys + _CONTEXT * (keys.roll(1, 0) + keys.roll(-1, 0)), dim=1)
