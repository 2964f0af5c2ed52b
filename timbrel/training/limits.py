"""When a run ends: at the first of `epochs`, `max_steps` and `max_minutes`."""

from dataclasses import dataclass

from timbrel.training.position import Position

LIMIT_KEYS = ("epochs", "max_steps", "max_minutes")
_SHORT_EPOCH_SHARE = 0.1  # of max_minutes


@dataclass(frozen=True)
class Limits:
    epochs: int | None
    max_steps: int | None
    max_minutes: float | None
    prefers_whole_epochs: bool = True

    def reached(self, position: Position) -> str | None:
        """The setting that ends the run here, as `key=value`."""
        if self.epochs is not None and position.epochs >= self.epochs:
            return f"epochs={self.epochs}"
        if self.max_steps is not None and position.steps >= self.max_steps:
            return f"max_steps={self.max_steps}"
        if self.max_minutes is not None and self._out_of_time(position, self.max_minutes * 60):
            return f"max_minutes={self.max_minutes:g}"
        return None

    def seconds_left(self, position: Position, seconds_per_step: float) -> float:
        estimates = []
        if self.epochs is not None:
            estimates.append((self.epochs - position.fractional_epochs) * position.steps_per_epoch * seconds_per_step)
        if self.max_steps is not None:
            estimates.append((self.max_steps - position.steps) * seconds_per_step)
        if self.max_minutes is not None:
            estimates.append(self.max_minutes * 60 - position.seconds)
        return max(0.0, min(estimates))

    def _out_of_time(self, position: Position, budget: float) -> bool:
        """Where epochs are short, the run ends with the last whole one that is expected to fit."""
        if self.prefers_whole_epochs and position.epochs > 0:
            epoch_seconds = position.seconds / position.fractional_epochs
            if epoch_seconds <= _SHORT_EPOCH_SHARE * budget:
                return position.step_in_epoch == 0 and position.seconds + epoch_seconds > budget
        return position.seconds >= budget
