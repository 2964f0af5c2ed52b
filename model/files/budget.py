"""Building the network that a file's settings describe, without trusting the sizes that they claim."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from util.errors import TimbrelError

# What a network may have beyond its file: an exported voice lacks its discriminators, and fixed tables are not stored.
_SPARE_NUMBERS, _SPARE_TENSORS, _TIMES_THE_FILE = 150_000_000, 5000, 3
_SHAPED = {torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn, torch.full}
_COUNTED = {torch.arange, torch.linspace, torch.hann_window}


class SizeBudget(TorchFunctionMode):
    """A context in which allocating far more than a file's `weights` hold raises an error that gives its `name`."""

    def __init__(self, weights: Mapping[str, Tensor], name: str) -> None:
        super().__init__()
        self._name = name
        self._numbers = _SPARE_NUMBERS + _TIMES_THE_FILE * sum(weight.numel() for weight in weights.values())
        self._tensors = _SPARE_TENSORS + _TIMES_THE_FILE * len(weights)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if func in _SHAPED or func in _COUNTED:
            sizes = args[0] if args and isinstance(args[0], Sequence) else args
            whole = [abs(size) for size in sizes if isinstance(size, int)]
            self._numbers -= math.prod(whole) if func in _SHAPED else max(whole, default=0)
            self._tensors -= 1
            if min(self._numbers, self._tensors) < 0:
                raise TimbrelError(
                    f"{self._name} is damaged: its settings describe a model that is far too large for its weights. "
                    "Get the file again."
                )
        return func(*args, **(kwargs or {}))
