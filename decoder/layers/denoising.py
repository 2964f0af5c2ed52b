"""What diffusion and flow matching share: noise levels, their embedding, and reading a network's output."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

_WAVELENGTH_RANGE = 10_000.0
_SINUSOIDS = 32


class Estimate(NamedTuple):
    clean: Tensor
    noise: Tensor


class NoiseLevel(NamedTuple):
    """The gains in `noisy = signal * clean + noise * standard normal`. They broadcast against the data."""

    signal: Tensor
    noise: Tensor

    @classmethod
    def preserving_variance(cls, log_power: Tensor) -> "NoiseLevel":
        """From ln(signal ** 2), which keeps its precision where there is hardly any noise."""
        return cls((log_power / 2).exp(), (-log_power.expm1()).sqrt())

    def mix(self, clean: Tensor, noise: Tensor) -> Tensor:
        return self.signal * clean + self.noise * noise

    def separate(self, noisy: Tensor, spread: float, network: Callable[[Tensor], Tensor]) -> Estimate:
        """Both parts of `noisy`, whose clean part has a mean near zero and a deviation near `spread`.

        An output of zero gives the best answer for Gaussian data, and the network's input and target have unit
        variance at every level (Karras et al., 2022). A small network then spends nothing on copying its input.
        """
        deviation = torch.hypot(self.signal * spread, self.noise)
        unit = noisy / deviation
        correction = network(unit).float()
        signal, noise = self.signal * spread / deviation, self.noise / deviation
        return Estimate(spread * (signal * unit + noise * correction), noise * unit - signal * correction)


class TimeEmbedding(nn.Module):
    """Times (B,), in which a difference of one should be noticeable, to vectors (B, width)."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2 * _SINUSOIDS, hidden), nn.SiLU(), nn.Linear(hidden, width))

    def forward(self, time: Tensor) -> Tensor:
        rates = torch.linspace(0, -math.log(_WAVELENGTH_RANGE), _SINUSOIDS, device=time.device).exp()
        angles = time[:, None] * rates
        return self.layers(torch.cat([angles.sin(), angles.cos()], dim=1))
