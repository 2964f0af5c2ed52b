"""A model's stored buffers, such as batch norm's statistics, which change in the forward pass."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor, nn

from timbrel.training.distributed.ranks import Ranks


class Buffers:
    def __init__(self, model: nn.Module, frozen: Collection[str]) -> None:
        stored = model.state_dict().keys()
        self._model, self._frozen = model, frozen
        self._names = [name for name, _ in model.named_buffers() if name in stored]

    @contextmanager
    def changing(self) -> Iterator[Callable[[], None]]:
        """Changes in the block are undone, unless it calls what it is given. Frozen buffers are put back even then."""
        before = {name: buffer.clone() for name, buffer in self._current().items()}

        def keep() -> None:
            for name in before.keys() - self._frozen:
                del before[name]

        try:
            yield keep
        finally:
            with torch.no_grad():
                for name, values in before.items():
                    self._model.get_buffer(name).copy_(values)

    def take_the_firsts(self, ranks: Ranks) -> None:
        """So that every process validates the model that is saved."""
        for buffer in self._current().values() if ranks.size > 1 else ():
            dist.broadcast(buffer, 0)

    def _current(self) -> dict[str, Tensor]:
        return {name: self._model.get_buffer(name) for name in self._names}
