"""Learning-rate schedules. Each is a pure function of the counters and scores, so resuming those resumes it."""

import math
from collections.abc import Sequence
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from util.settings import Fraction, Settings


class ScheduleSettings(Settings):
    """The rate climbs linearly to `optimizer.lr` over the warm-up. docs/controls.md gives each type's way down."""

    type: Literal["constant", "noam", "linear", "step", "exponential", "cosine", "cosine_restarts", "plateau"] = (
        "constant"
    )
    warmup_steps: NonNegativeInt = 0
    total_steps: PositiveInt = 500_000
    period_steps: PositiveInt | None = None
    period_growth: PositiveInt = 1
    patience: PositiveInt = 5
    lr_decay: float = Field(default=0.999875, gt=0, le=1)
    anneal_steps: tuple[PositiveInt, ...] = ()  # past each of these, `anneal_rate` multiplies the rate
    anneal_rate: float = Field(default=0.3, gt=0, le=1)
    floor: Fraction = 0.0  # the share of the peak that the way down ends at

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.type in ("linear", "cosine") and self.total_steps <= self.warmup_steps:
            raise ValueError("total_steps must exceed warmup_steps.")
        if self.type in ("step", "cosine_restarts") and self.period_steps is None:
            raise ValueError(f"the {self.type} schedule needs period_steps, such as 10000.")
        return self

    @property
    def zero_from(self) -> int | None:
        """The step from which nothing more is learnt."""
        return self.total_steps if self.type in ("linear", "cosine") and not self.floor else None

    def factor(self, step: int, epochs: int, stalls: Sequence[int] = ()) -> float:
        """What multiplies `optimizer.lr` in a phase's `step`-th update, counted from 1, after so many epochs.

        `stalls` is `ScoreHistory.stalls`.
        """
        warmth = min(step / max(self.warmup_steps, 1), 1.0)
        annealing = self.anneal_rate ** sum(step > milestone for milestone in self.anneal_steps)
        return warmth * max(self._decay(step, epochs, stalls) * annealing, self.floor)

    def _decay(self, step: int, epochs: int, stalls: Sequence[int]) -> float:
        warm_steps = max(step - self.warmup_steps, 0)
        progress = min(warm_steps / max(self.total_steps - self.warmup_steps, 1), 1.0)
        done, period = max(warm_steps - 1, 0), self.period_steps or 1
        match self.type:
            case "constant":
                return 1.0
            case "noam":
                return min(max(self.warmup_steps, 1) / step, 1.0) ** 0.5
            case "linear":
                return self._down_to_floor(1 - progress)
            case "step":
                return self.anneal_rate ** (done // period)
            case "exponential":
                return self.lr_decay**epochs
            case "cosine":
                return self._cosine(progress)
            case "cosine_restarts":
                while self.period_growth > 1 and done >= period:
                    done, period = done - period, period * self.period_growth
                return self._cosine(done % period / period)
            case "plateau":
                return self.anneal_rate ** sum(stall > 0 and stall % self.patience == 0 for stall in stalls)

    def _cosine(self, progress: float) -> float:
        return self._down_to_floor((1 + math.cos(math.pi * progress)) / 2)

    def _down_to_floor(self, height: float) -> float:
        return self.floor + (1 - self.floor) * height
