"""Optimisers, learning-rate schedules, and the exponential moving average of the weights."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, Self, cast

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn
from torch.optim.adam import adam

from util.config.settings import Fraction, Settings
from util.log import log

_ADAMS = ("adamw", "adam", "muon")
_MOMENTS = ("exp_avg", "exp_avg_sq")
_SGD_MOMENTUM = 0.9
_LEAST_MUON_SIDE = 128  # smaller matrices are embeddings and heads
_NEWTON_SCHULZ, _ROUNDS, _ADAMS_RMS = (3.4445, -4.775, 2.0315), 5, 0.2  # from Jordan et al. (2024), Liu et al. (2025)


class ScheduleSettings(Settings):
    """The learning rate rises linearly to `optimizer.lr` in the warm-up. docs/training.md gives each type's decay."""

    type: Literal["constant", "noam", "linear", "step", "exponential", "cosine", "cosine_restarts", "plateau"] = (
        "constant"
    )
    warmup_steps: NonNegativeInt = 0
    total_steps: PositiveInt = 500_000
    period_steps: PositiveInt | None = None
    period_growth: PositiveInt = 1
    patience: PositiveInt = 5
    lr_decay: float = Field(default=0.999875, gt=0, le=1)
    anneal_steps: tuple[PositiveInt, ...] = ()  # past each of these, `anneal_rate` multiplies the learning rate
    anneal_rate: float = Field(default=0.3, gt=0, le=1)
    floor: Fraction = 0.0  # the share of the peak at which the decay ends

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.type in ("linear", "cosine") and self.total_steps <= self.warmup_steps:
            raise ValueError("total_steps must exceed warmup_steps.")
        if self.type in ("step", "cosine_restarts") and self.period_steps is None:
            raise ValueError(f"the {self.type} schedule needs period_steps, such as 10000.")
        return self

    @property
    def zero_from(self) -> int | None:
        """The step from which the learning rate stays zero, if there is one."""
        return self.total_steps if self.type in ("linear", "cosine") and not self.floor else None

    def factor(self, step: int, epochs: int, stalls: Sequence[int] = ()) -> float:
        """Return the multiplier of `optimizer.lr` in a phase's `step`-th update, counted from 1.

        `epochs` counts the completed ones, and `stalls` is `ScoreHistory.stalls`.
        """
        warmup = min(step / max(self.warmup_steps, 1), 1.0)
        annealing = self.anneal_rate ** sum(step > milestone for milestone in self.anneal_steps)
        return warmup * max(self._decay(step, epochs, stalls) * annealing, self.floor)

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


class OptimizerSettings(Settings):
    type: Literal["adamw", "adam", "muon", "sgd", "rmsprop"] = "adamw"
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
        return cast(torch.optim.Optimizer, FusedAdam(parameters, self))

    @property
    def state_kind(self) -> str:
        """The kind of state that it keeps. Optimisers of the same kind can take over each other's."""
        if self.type in ("adamw", "adam"):
            return "adam"
        return "rmsprop with momentum" if self.type == "rmsprop" and self.momentum else self.type


class FusedAdam:
    """Adam and AdamW through torch's functional form, since its classes import the compiler, which takes seconds.

    As "muon", it moves each large matrix along its orthogonalised momentum instead. torch's own Muon does that in
    bfloat16, which most CPUs only emulate.
    """

    def __init__(self, parameters: Sequence[nn.Parameter], settings: OptimizerSettings) -> None:
        self._parameters, self._settings = list(parameters), settings
        self._state: dict[int, dict[str, Tensor]] = {}
        hyperparameters = settings.model_dump(include={"lr", "betas", "eps", "weight_decay"})
        self.param_groups: list[dict[str, Any]] = [{"params": self._parameters, **hyperparameters}]

    @torch.no_grad()
    def step(self) -> None:
        learning = {place: one for place, one in enumerate(self._parameters) if one.grad is not None}
        for place in sorted(learning.keys() - self._state.keys()):
            moments = {name: torch.zeros_like(learning[place]) for name in _MOMENTS}
            self._state[place] = {"step": learning[place].new_zeros((), dtype=torch.float32), **moments}
        for place, weight in list(learning.items()):
            if self._settings.type == "muon" and weight.ndim == 2 and min(weight.shape) >= _LEAST_MUON_SIDE:
                self._muon_step(learning.pop(place), self._state[place]["exp_avg"])
        means, squares, steps = ([self._state[place][name] for place in learning] for name in (*_MOMENTS, "step"))
        settings, gradients = self._settings, [cast(Tensor, one.grad) for one in learning.values()]
        adam(
            list(learning.values()), gradients, means, squares, [], steps,
            fused=True, decoupled_weight_decay=settings.type != "adam", amsgrad=False, maximize=False,
            lr=self.param_groups[0]["lr"], beta1=settings.betas[0], beta2=settings.betas[1], eps=settings.eps,
            weight_decay=settings.weight_decay,
        )  # fmt: skip

    def _muon_step(self, weight: Tensor, mean: Tensor) -> None:
        gradient, beta, rate = cast(Tensor, weight.grad), self._settings.betas[0], self.param_groups[0]["lr"]
        is_tall, direction = weight.size(0) > weight.size(1), gradient.lerp(mean.lerp_(gradient, 1 - beta), beta)
        direction = (direction.T if is_tall else direction) / (direction.norm() + self._settings.eps)
        linear, cubic, quintic = _NEWTON_SCHULZ
        for _ in range(_ROUNDS):
            gram = direction @ direction.T
            direction = direction.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), direction, beta=linear)
        weight.mul_(1 - rate * self._settings.weight_decay)
        weight.sub_(direction.T if is_tall else direction, alpha=rate * _ADAMS_RMS * max(weight.shape) ** 0.5)

    def state_dict(self) -> dict[str, Any]:
        group = {**self.param_groups[0], "params": list(range(len(self._parameters)))}
        return {"state": self._state, "param_groups": [group]}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        self._state = {
            place: {name: values.to(self._parameters[place].device, copy=True) for name, values in state.items()}
            for place, state in saved["state"].items()
        }


class ScheduledOptimizer:
    """An optimiser whose learning rate is computed from the position, so that its schedule has no state."""

    def __init__(
        self, parameters: Sequence[nn.Parameter], settings: OptimizerSettings, schedule: ScheduleSettings
    ) -> None:
        self._settings, self.schedule = settings, schedule
        self.optimizer = settings.build(parameters)

    def set_learning_rate(self, step: int, epochs: int, stalls: Sequence[int]) -> float:
        rate = self._settings.lr * self.schedule.factor(step, epochs, stalls)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        return rate

    def state_dict(self) -> dict[str, Any]:
        return {**self.optimizer.state_dict(), "kind": self._settings.state_kind}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Load the moments and step counts. The hyperparameters stay those of the settings."""
        if (saved := state["kind"]) != self._settings.state_kind:
            log.warning(f"The moments of {saved} mean nothing to {self._settings.state_kind}, which starts afresh.")
            return
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": state["state"]})


class MovingAverage:
    """The exponential moving average (EMA) of parameters. With a decay of 0 it holds and changes nothing."""

    def __init__(self, parameters: Mapping[str, nn.Parameter], decay: float) -> None:
        self._decay = decay
        self._parameters = dict(parameters) if decay else {}
        self._averages = {name: parameter.detach().clone() for name, parameter in self._parameters.items()}

    @torch.no_grad()
    def update(self, steps: int) -> None:
        if self._averages:
            # A short memory at first, or the random starting weights would linger for thousands of steps.
            decay = min(self._decay, (1 + steps) / (10 + steps))
            torch._foreach_lerp_(list(self._averages.values()), list(self._parameters.values()), 1 - decay)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Put the averages into the model for the length of the block."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def state_dict(self) -> dict[str, Tensor]:
        return dict(self._averages)

    @torch.no_grad()
    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        """Load the averages. A parameter that has none in `state` starts from its own value."""
        for name, average in self._averages.items():
            average.copy_(state.get(name, self._parameters[name]))

    @torch.no_grad()
    def _swap(self) -> None:
        for name, parameter in self._parameters.items():
            held = parameter.clone()
            parameter.copy_(self._averages[name])
            self._averages[name].copy_(held)
