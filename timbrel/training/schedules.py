"""Learning-rate schedules. Each is a pure function of the counters, so resuming the counters resumes it."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from util.settings import Settings


class ScheduleSettings(Settings):
    """The rate climbs linearly to `optimizer.lr` over the warm-up. After it, by `type`:

    constant: it stays. noam: it falls as 1 / sqrt(step). exponential: `lr_decay` multiplies it each epoch.
    linear: it falls to zero at `total_steps`.
    """

    type: Literal["constant", "noam", "exponential", "linear"] = "constant"
    warmup_steps: NonNegativeInt = 0
    total_steps: PositiveInt = 500_000
    lr_decay: float = Field(default=0.999875, gt=0, le=1)
    anneal_steps: tuple[PositiveInt, ...] = ()  # past each of these, `anneal_rate` multiplies the rate
    anneal_rate: float = Field(default=0.3, gt=0, le=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.type == "linear" and self.total_steps <= self.warmup_steps:
            raise ValueError("total_steps must exceed warmup_steps.")
        return self

    def factor(self, step: int, epochs: int) -> float:
        """What multiplies `optimizer.lr` in a phase's `step`-th update, counted from 1, after so many epochs."""
        warmup = max(self.warmup_steps, 1)
        factor = min(step / warmup, 1.0)
        if self.type == "noam":
            factor *= min(warmup / step, 1.0) ** 0.5
        elif self.type == "exponential":
            factor *= self.lr_decay**epochs
        elif self.type == "linear" and step > warmup:
            factor *= max(self.total_steps - step, 0) / (self.total_steps - self.warmup_steps)
        return factor * self.anneal_rate ** sum(step > milestone for milestone in self.anneal_steps)
