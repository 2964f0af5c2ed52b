"""How far a run has come, when periodic work falls due, and when the run ends."""

import math
import re
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, cast

from pydantic import PlainValidator

LIMIT_KEYS = ("epochs", "max_steps", "max_minutes")
_SHORT_EPOCH_SHARE = 0.1  # of max_minutes

Unit = Literal["step", "epoch", "minute"]
_INTERVAL = re.compile(r"((?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?)\s*(?:(step|epoch|minute)s?)?")


@dataclass(frozen=True)
class TrainingProgress:
    """A run's position, as a checkpoint stores it."""

    steps_per_epoch: int
    steps: int = 0
    epochs: int = 0  # completed
    step_in_epoch: int = 0
    seconds: float = 0.0  # in the loop, by the main rank's clock, summed over resumptions

    @property
    def fractional_epochs(self) -> float:
        return self.epochs + self.step_in_epoch / self.steps_per_epoch

    def after_step(self, seconds: float) -> "TrainingProgress":
        more_epochs, step_in_epoch = divmod(self.step_in_epoch + 1, self.steps_per_epoch)
        return TrainingProgress(self.steps_per_epoch, self.steps + 1, self.epochs + more_epochs, step_in_epoch, seconds)

    def with_epoch_length(self, steps_per_epoch: int) -> "TrainingProgress":
        """Move to the same share of an epoch of this length, as after resuming with another batch size or data."""
        step_in_epoch = self.step_in_epoch * steps_per_epoch // self.steps_per_epoch
        return replace(self, steps_per_epoch=steps_per_epoch, step_in_epoch=step_in_epoch)


@dataclass(frozen=True)
class Limits:
    """The settings that end a run."""

    epochs: int | None
    max_steps: int | None
    max_minutes: float | None
    prefers_whole_epochs: bool = True

    def reached(self, progress: TrainingProgress) -> str | None:
        """Return the limit that ends the run at this position, as `key=value`."""
        if self.epochs is not None and progress.epochs >= self.epochs:
            return f"epochs={self.epochs}"
        if self.max_steps is not None and progress.steps >= self.max_steps:
            return f"max_steps={self.max_steps}"
        if self.max_minutes is not None and self._out_of_time(progress, self.max_minutes * 60):
            return f"max_minutes={self.max_minutes:g}"
        return None

    def share_done(self, progress: TrainingProgress) -> float:
        """Return how far the run has come towards its nearest limit, from 0 to 1."""
        done = (progress.fractional_epochs, progress.steps, progress.seconds / 60)
        pairs = zip(done, (self.epochs, self.max_steps, self.max_minutes), strict=True)
        return min(1.0, max((amount / limit for amount, limit in pairs if limit), default=0.0))

    def seconds_left(self, progress: TrainingProgress, seconds_per_step: float) -> float:
        estimates = []
        if self.epochs is not None:
            estimates.append((self.epochs - progress.fractional_epochs) * progress.steps_per_epoch * seconds_per_step)
        if self.max_steps is not None:
            estimates.append((self.max_steps - progress.steps) * seconds_per_step)
        if self.max_minutes is not None:
            estimates.append(self.max_minutes * 60 - progress.seconds)
        return max(0.0, min(estimates))

    def _out_of_time(self, progress: TrainingProgress, budget: float) -> bool:
        """Where epochs are short, the run ends with the last whole one that is expected to fit."""
        if self.prefers_whole_epochs and progress.epochs > 0:
            epoch_seconds = progress.seconds / progress.fractional_epochs
            if epoch_seconds <= _SHORT_EPOCH_SHARE * budget:
                return progress.step_in_epoch == 0 and progress.seconds + epoch_seconds > budget
        return progress.seconds >= budget


@dataclass(frozen=True)
class Trigger:
    """An interval of periodic work. It keeps no state, so it fires at the same steps after resuming."""

    every: float
    unit: Unit

    @classmethod
    def parse(cls, interval: int | str, default_unit: Unit) -> "Trigger":
        match = _INTERVAL.fullmatch(str(interval).strip().lower())
        if match is not None:
            every, unit = float(match[1]), cast(Unit, match[2] or default_unit)
            if 0 < every < math.inf and (every.is_integer() or unit == "minute"):
                return cls(every, unit)
        raise ValueError(f"write a whole number above 0, or '500 steps', '2 epochs' or '10 minutes', not {interval!r}.")

    def fires(self, before: TrainingProgress, after: TrainingProgress) -> bool:
        return self._count(after) // self.every > self._count(before) // self.every

    def _count(self, progress: TrainingProgress) -> float:
        return {"step": progress.steps, "epoch": progress.epochs, "minute": progress.seconds / 60}[self.unit]


def _check_interval(interval: Any) -> Any:
    Trigger.parse(interval, "step")
    return int(interval) if isinstance(interval, float) else interval  # 1e3


Interval = Annotated[int | str, PlainValidator(_check_interval)]
