"""Sampling from a variance-preserving diffusion."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise

from torch import Tensor


def reverse_diffusion(
    estimate_noise: Callable[[Tensor, int], Tensor],
    log_powers: Sequence[float],
    draw_noise: Callable[[int], Tensor],
    stochastic: bool,
) -> Tensor:
    """A sample, reached from noise through the levels whose ln(signal ** 2) are `log_powers`, noisiest first.

    `estimate_noise(noisy, i)` is asked once at each level i, and `draw_noise(i)` gives the noise that enters there.
    Each step is exact if the clean estimate holds still, so any number of them is stable. They solve the reverse
    SDE by ancestral sampling if `stochastic`, and else the probability-flow ODE as DDIM does.
    """
    sample = draw_noise(0)
    for index, (now, then) in enumerate(pairwise([*log_powers, 0.0])):
        variance_now, variance_then = -math.expm1(now), -math.expm1(then)
        noise = estimate_noise(sample, index)
        fresh = variance_then * -math.expm1(now - then) / variance_now if stochastic else 0.0
        signal = (sample - math.sqrt(variance_now) * noise) * math.exp((then - now) / 2)
        sample = signal + math.sqrt(max(variance_then - fresh, 0.0)) * noise
        if fresh:
            sample = sample + math.sqrt(fresh) * draw_noise(index + 1)
    return sample
