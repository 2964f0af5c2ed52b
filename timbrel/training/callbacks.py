"""A user's own functions, called as a run goes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from decoder.base import Trainer
from timbrel.training.progress import TrainingProgress, Trigger
from util.errors import TimbrelError

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

_EVENTS = ("start", "report", "validation", "checkpoint", "end")


@dataclass(frozen=True, kw_only=True)
class Progress:
    """The state of a run, as a callback gets it."""

    step: int  # steps completed
    epochs: int  # completed
    minutes: float  # of training, over all resumptions
    losses: Mapping[str, float]  # of the latest step, unweighted
    validation: Mapping[str, float]  # the latest metrics since this start, by the names that `best_by` takes
    scalars: Mapping[str, float]  # of the latest report or validation, by their tags in TensorBoard
    settings: Mapping[str, Any]  # all of them, resolved
    checkpoint: Path | None  # the latest numbered one since this start
    folder: Path  # the run's
    trainer: Trainer  # the live model, with the latest step's gradients; it is for reading
    writer: "SummaryWriter"  # the run's TensorBoard
    stop: Callable[[], None]  # ends the run at this step, with a checkpoint and a validation


@dataclass(frozen=True)
class Callback:
    """A function that is called with the run's `Progress`, on the main rank alone.

    `on` is an interval ("100 steps", "2 epochs", "10 minutes") or one of "start", "report", "validation",
    "checkpoint" and "end".
    """

    function: Callable[[Progress], object]
    on: str

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TimbrelError(f"A Callback takes a function first, not {self.function!r}: Callback(print, on='end')")
        try:
            if self.on not in _EVENTS:
                Trigger.parse(self.on, "step")
        except ValueError:
            raise TimbrelError(
                f"A Callback cannot be on {self.on!r}. Give an interval, such as '100 steps', '2 epochs' or "
                f"'10 minutes', or one of: {', '.join(_EVENTS)}."
            ) from None

    def fires(self, before: TrainingProgress, after: TrainingProgress) -> bool:
        """Whether it is on an interval that ends within this step."""
        return self.on not in _EVENTS and Trigger.parse(self.on, "step").fires(before, after)
