"""A phase's optimiser, with its schedule."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import torch
from pydantic import NonNegativeFloat, PositiveFloat, model_validator
from torch import nn

from timbrel.training.schedules import ScheduleSettings
from util.log import log
from util.settings import Fraction, Settings

_ADAMS = ("adamw", "adam")
_SGD_MOMENTUM = 0.9


class OptimizerSettings(Settings):
    type: Literal["adamw", "adam", "sgd", "rmsprop"] = "adamw"
    lr: PositiveFloat = 2e-4
    betas: tuple[Fraction, Fraction] = (0.9, 0.99)
    momentum: Fraction | None = None
    alpha: Fraction = 0.99
    eps: PositiveFloat = 1e-8
    weight_decay: NonNegativeFloat = 0.0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.type in _ADAMS and self.momentum is not None:
            raise ValueError(f"momentum is for sgd and rmsprop. In {self.type}, set the first of betas.")
        return self

    def build(self, parameters: Sequence[nn.Parameter]) -> torch.optim.Optimizer:
        if self.type == "sgd":
            momentum = _SGD_MOMENTUM if self.momentum is None else self.momentum
            return torch.optim.SGD(parameters, self.lr, momentum, weight_decay=self.weight_decay)
        if self.type == "rmsprop":
            return torch.optim.RMSprop(parameters, self.lr, self.alpha, self.eps, self.weight_decay, self.momentum or 0)
        kind = torch.optim.AdamW if self.type == "adamw" else torch.optim.Adam
        return kind(parameters, self.lr, self.betas, self.eps, self.weight_decay, fused=True)

    @property
    def state_kind(self) -> str:
        """Optimisers of the same kind can take over each other's moments."""
        if self.type in _ADAMS:
            return "adam"
        return "rmsprop with momentum" if self.type == "rmsprop" and self.momentum else self.type


class ScheduledOptimizer:
    def __init__(
        self, parameters: Sequence[nn.Parameter], settings: OptimizerSettings, schedule: ScheduleSettings
    ) -> None:
        self._settings, self.schedule = settings, schedule
        self.optimizer = settings.build(parameters)

    def set_rate(self, step: int, epochs: int, stalls: Sequence[int]) -> float:
        rate = self._settings.lr * self.schedule.factor(step, epochs, stalls)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        return rate

    def state_dict(self) -> dict[str, Any]:
        return {**self.optimizer.state_dict(), "kind": self._settings.state_kind}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Takes the moments and step counts. The hyperparameters stay those of today's config."""
        if (saved := state.get("kind", "adam")) != self._settings.state_kind:
            log.warning(f"The moments of {saved} mean nothing to {self._settings.state_kind}, which starts afresh.")
            return
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": state["state"]})
