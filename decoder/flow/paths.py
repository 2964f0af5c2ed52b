"""Optimal-transport paths: straight lines from noise at time 0 to data at time 1 (Lipman et al., 2023)."""

from collections.abc import Callable

from torch import Tensor

from decoder.layers.denoising import NoiseLevel

_NOISE_LOST = 1 - 1e-4  # a trace remains at the end, so that the path's density stays finite


def path_level(time: Tensor) -> NoiseLevel:
    return NoiseLevel(time, 1 - _NOISE_LOST * time)


def path_velocity(clean: Tensor, noise: Tensor) -> Tensor:
    return clean - _NOISE_LOST * noise


def follow(velocity: Callable[[Tensor, float], Tensor], noise: Tensor, steps: int) -> Tensor:
    """Where `velocity(x, time)` takes the noise by time 1, in Euler steps."""
    sample = noise
    for step in range(steps):
        sample = sample + velocity(sample, step / steps) / steps
    return sample
