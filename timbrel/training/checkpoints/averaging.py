"""The mean of a run's last checkpoints."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from model.files.checkpoints import AVERAGE_NAME, Checkpoint


def average_checkpoints(paths: Sequence[Path]) -> Checkpoint:
    """Return the last checkpoint with the mean of all their weights. One file is in memory at a time."""
    models: dict[str, Tensor] = {}
    emas: dict[str, Tensor] = {}
    for path in paths:
        last = Checkpoint.load(path)
        _add(models, last.model)
        _add(emas, {**last.model, **last.ema})  # the weights that convert, even if `ema_decay` has changed on the way

    def mean(sums: Mapping[str, Tensor], names: Iterable[str]) -> dict[str, Tensor]:
        like = last.model  # its integer counters are kept, since they have no mean
        return {name: (sums[name] / len(paths)).to(like[name]) if name in sums else like[name] for name in names}

    training = {**last.training, "averaged": [path.name for path in paths]}
    model, ema = mean(models, last.model), mean(emas, last.ema)
    return replace(last, model=model, ema=ema, training=training, saved_as=AVERAGE_NAME)


def _add(sums: dict[str, Tensor], tensors: Mapping[str, Tensor]) -> None:
    for name, tensor in tensors.items():
        if tensor.is_floating_point():
            sums[name] = sums.get(name, 0) + tensor.double()
