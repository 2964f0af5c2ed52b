"""The mean of a run's last checkpoints."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from torch import Tensor

from model.checkpoint import Checkpoint
from model.files.checkpoints import AVERAGE_NAME
from timbrel.training.distributed.ranks import Ranks
from timbrel.training.plan import Plan
from timbrel.training.reporter import listed
from timbrel.training.shelf import Shelf
from timbrel.training.validator import Validator
from util.log import log


def write_average(plan: Plan, shelf: Shelf) -> None:
    """Save it, and log its validation figures to hold against the last checkpoint's."""
    wanted = plan.config.settings.average_checkpoints or 0
    if len(paths := shelf.numbered()[-wanted:]) < 2:
        log.warning(f"There is no {AVERAGE_NAME}, since the run has fewer than two checkpoints. Lower save_freq.")
        return
    average = average_checkpoints(paths)
    shelf.put(average)
    voice, device = average.voice(), plan.hardware.current_device()
    voice.trainer.to(device)
    figures = Validator(plan, Ranks(), device).figures(voice, average.iters, lambda: False) or {}
    log.info(f"{AVERAGE_NAME} is the mean of {', '.join(path.name for path in paths)}. Validation: {listed(figures)}")


def average_checkpoints(paths: Sequence[Path]) -> Checkpoint:
    """The last of them, with the mean of all their weights. One file is in memory at a time."""
    models: dict[str, Tensor] = {}
    speaking: dict[str, Tensor] = {}
    for path in paths:
        last = Checkpoint.load(path)
        _add(models, last.model)
        _add(speaking, {**last.model, **last.ema})  # what converts, even if `ema_decay` has changed on the way

    def mean(sums: Mapping[str, Tensor], names: Iterable[str]) -> dict[str, Tensor]:
        like = last.model  # whose counters stand, since they have no mean
        return {name: (sums[name] / len(paths)).to(like[name]) if name in sums else like[name] for name in names}

    training = {**last.training, "averaged": [path.name for path in paths]}
    model, ema = mean(models, last.model), mean(speaking, last.ema)
    return replace(last, model=model, ema=ema, training=training, saved_as=AVERAGE_NAME)


def _add(sums: dict[str, Tensor], tensors: Mapping[str, Tensor]) -> None:
    for name, tensor in tensors.items():
        if tensor.is_floating_point():
            sums[name] = sums.get(name, 0) + tensor.double()
