"""DiffWave's discrete noise schedule."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from decoder.layers.diffusion import reverse_diffusion

_ROUNDING = 1e-9
_LEAST_LOG_POWER = -20.0  # below this, float32 loses the signal in the noise


@dataclass(frozen=True)
class NoiseSchedule:
    log_powers: np.ndarray  # ln of the signal's share of the power after each step; it falls

    @classmethod
    def of(cls, betas: Sequence[float]) -> "NoiseSchedule":
        return cls(np.log1p(-np.array(betas)).cumsum())

    @classmethod
    def linear(cls, start: float, end: float, steps: int) -> "NoiseSchedule":
        return cls.of(np.linspace(start, end, steps).tolist())

    def check_trainable(self) -> None:
        if self.log_powers[-1] < _LEAST_LOG_POWER:
            raise ValueError(
                "the noise would drown the signal long before its last step. Lower noise.end or its steps."
            )

    def check_covers(self, other: "NoiseSchedule") -> None:
        """Raise ValueError if `other` has noise levels outside this schedule's, which the denoiser has not seen."""
        first, last = self.log_powers[[0, -1]]
        if other.log_powers[0] > first + _ROUNDING or other.log_powers[-1] < last - _ROUNDING:
            raise ValueError(
                "sampling.fast_betas go beyond the noise levels of training. The first must be at least "
                f"{-np.expm1(first):.3g}, and the product of all (1 - beta) at least {np.exp(last):.3g}, "
                f"but they are {-np.expm1(other.log_powers[0]):.3g} and {np.exp(other.log_powers[-1]):.3g}."
            )

    def sample(
        self,
        estimate_noise: Callable[[Tensor, float, float], Tensor],
        draw_noise: Callable[[int], Tensor],
        along: "NoiseSchedule",
        spread: float,
    ) -> Tensor:
        """Sample ancestrally through the levels of `along`, which is this schedule or a shorter one that it covers.

        `estimate_noise(noisy, step, log_power)` is told the fractional step of this schedule that has that level.
        `spread` is the data's deviation.
        """
        levels = along.log_powers[::-1]
        steps = np.interp(-levels, -self.log_powers, np.arange(len(self.log_powers)))
        # Short schedules end before the noise has unit variance, and the denoiser has seen nothing louder.
        first = math.sqrt(1 + math.exp(levels[0]) * (spread**2 - 1))
        return reverse_diffusion(
            lambda noisy, index: estimate_noise(noisy, float(steps[index]), float(levels[index])),
            levels.tolist(),
            lambda index: draw_noise(index) * (1 if index else first),
            stochastic=True,
        )
