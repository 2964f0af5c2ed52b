"""What diffusion and flow matching share: noise levels, their embedding, and reverse sampling."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

_WAVELENGTH_RANGE = 10_000.0
_SINUSOIDS = 32


class Estimate(NamedTuple):
    """The clean data and the noise that a network finds in a noisy sample."""

    clean: Tensor
    noise: Tensor


class NoiseLevel(NamedTuple):
    """The gains in `noisy = signal * clean + noise * standard normal`. They broadcast against the data."""

    signal: Tensor
    noise: Tensor

    @classmethod
    def preserving_variance(cls, log_power: Tensor) -> "NoiseLevel":
        """Make the level with unit total power from ln(signal ** 2), which stays precise with hardly any noise."""
        return cls((log_power / 2).exp(), (-log_power.expm1()).sqrt())

    def mix(self, clean: Tensor, noise: Tensor) -> Tensor:
        return self.signal * clean + self.noise * noise

    def separate(self, noisy: Tensor, spread: float, network: Callable[[Tensor], Tensor]) -> Estimate:
        """Estimate both parts of `noisy`, whose clean part has a mean near zero and a deviation near `spread`.

        An output of zero gives the best answer for Gaussian data, and the network's input and target have unit variance
        at every level (Karras et al., 2022). A small network then spends nothing on copying its input.
        """
        deviation = torch.hypot(self.signal * spread, self.noise)
        unit = noisy / deviation
        correction = network(unit).float()
        signal, noise = self.signal * spread / deviation, self.noise / deviation
        return Estimate(spread * (signal * unit + noise * correction), noise * unit - signal * correction)


class TimeEmbedding(nn.Module):
    """Embeds diffusion times (B,) as vectors (B, width). Scale the times so that a difference of one matters."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2 * _SINUSOIDS, hidden), nn.SiLU(), nn.Linear(hidden, width))

    def forward(self, time: Tensor) -> Tensor:
        rates = torch.linspace(0, -math.log(_WAVELENGTH_RANGE), _SINUSOIDS, device=time.device).exp()
        angles = time[:, None] * rates
        return self.layers(torch.cat([angles.sin(), angles.cos()], dim=1))


def reverse_diffusion(
    estimate_noise: Callable[[Tensor, int], Tensor],
    log_powers: Sequence[float],
    draw_noise: Callable[[int], Tensor],
    stochastic: bool,
) -> Tensor:
    """Sample from noise through the levels whose ln(signal ** 2) are `log_powers`, the noisiest first.

    `estimate_noise(noisy, i)` is asked once at each level i, and `draw_noise(i)` gives the noise that enters there.
    Each step is exact if the clean estimate holds still, so any number of them is stable. They solve the reverse SDE by
    ancestral sampling if `stochastic`, and else the probability-flow ODE as DDIM does.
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
