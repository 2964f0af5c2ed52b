"""Finding the frames of a target that are nearest to a source's."""

from numbers import Real

import torch
from torch import Tensor, nn

from util.errors import TimbrelError

_NEIGHBOURS = 4
_QUERIES_AT_ONCE = 512  # bounds the matrix of similarities


def nearest_mean(queries: Tensor, keys: Tensor, values: Tensor, count: int = _NEIGHBOURS) -> Tensor:
    """For each of `queries` (Q, D), the mean of the `values` (N, C) whose `keys` (N, D) give the greatest products."""
    count = min(count, len(keys))
    return torch.cat(
        [values[(part @ keys.T).topk(count).indices].mean(dim=1) for part in queries.split(_QUERIES_AT_ONCE)]
    )


def checked_ratio(ratio: object) -> float:
    if not isinstance(ratio, Real) or not 0 <= float(ratio) <= 1:
        raise TimbrelError(f"retrieval is a ratio from 0 to 1, such as 0.5, and not {ratio!r}.")
    return float(ratio)


class Retrieval:
    """As in RVC: each content frame goes `ratio` of the way to the mean of the nearest of the target's `frames`."""

    def __init__(self, frames: Tensor, ratio: float) -> None:
        self._frames, self._ratio = frames.float(), ratio
        self._keys = nn.functional.normalize(self._frames, dim=1)

    def __call__(self, content: Tensor) -> Tensor:
        """(U, D) to the same."""
        content = content.float()
        return content.lerp(nearest_mean(content, self._keys, self._frames), self._ratio)
