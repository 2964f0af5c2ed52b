"""Finding the frames of a target that are nearest to a source's."""

from collections.abc import Iterable
from numbers import Real

import numpy as np
import torch
from torch import Tensor, nn

from util.clock import FrameClock
from util.errors import TimbrelError

_NEIGHBOURS = 4
_QUERIES_AT_ONCE = 512  # bounds the matrix of similarities


def nearest_mean(queries: Tensor, keys: Tensor, values: Tensor, count: int = _NEIGHBOURS) -> Tensor:
    """For each of `queries` (Q, D), the mean of the `values` (N, C) whose `keys` (N, D) give the greatest products."""
    count = min(count, len(keys))
    return torch.cat(
        [values[(part @ keys.T).topk(count).indices].mean(dim=1) for part in queries.split(_QUERIES_AT_ONCE)]
    )


class NearestRows:
    """`nearest_mean` by Euclidean distance."""

    def __init__(self, keys: Tensor, values: Tensor, count: int = _NEIGHBOURS) -> None:
        # With this last column, the greatest product is the least distance.
        self._keys = torch.cat([keys, -keys.square().sum(dim=1, keepdim=True) / 2], dim=1)
        self._values, self._count = values, count

    def __call__(self, queries: Tensor) -> Tensor:
        return nearest_mean(nn.functional.pad(queries, (0, 1), value=1), self._keys, self._values, self._count)


def content_at_frames(content: np.ndarray, own_clock: FrameClock, clock: FrameClock, frames: int) -> Tensor:
    """(U, D) as (frames, D), at the times of `clock`."""
    positions = own_clock.positions(clock.times(0, frames)).clip(0, len(content) - 1)
    before, after = (torch.tensor(content[edge(positions).astype(int)]).float() for edge in (np.floor, np.ceil))
    return before.lerp(after, torch.tensor(positions % 1).float()[:, None])


def checked_ratio(ratio: object) -> float | None:
    if ratio is None:
        return None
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
