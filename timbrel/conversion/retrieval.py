"""Finding the frames of a target that are nearest to a source's."""

from collections.abc import Iterable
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
    """As in RVC: each content frame goes `ratio` of the way to the mean of the target's nearest frames."""

    def __init__(self, pools: Iterable[tuple[Tensor, float]], ratio: float) -> None:
        """Each speaker of the target has frames (N, D), and a share."""
        self._ratio = ratio
        self._pools = [(nn.functional.normalize(one.float(), dim=1), one.float(), share) for one, share in pools]

    def __call__(self, content: Tensor) -> Tensor:
        """(U, D) to the same."""
        content = content.float()
        nearest = [share * nearest_mean(content, keys, frames) for keys, frames, share in self._pools]
        return content.lerp(torch.stack(nearest).sum(dim=0), self._ratio)
