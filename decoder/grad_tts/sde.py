"""The variance-preserving SDE, dx = -beta(t) x dt / 2 + sqrt(beta(t)) dW, with t from 0 (data) to 1 (noise).

Here x is the mel spectrogram less the prior's mean, which is Grad-TTS's drift towards that mean.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from decoder.grad_tts.settings import SamplingSettings
from decoder.layers.diffusion import NoiseLevel, reverse_diffusion


@dataclass(frozen=True)
class Sde:
    beta_min: float
    beta_max: float

    def level(self, time: Tensor) -> NoiseLevel:
        return NoiseLevel.preserving_variance(self._log_power(time))

    def sample(
        self,
        estimate_noise: Callable[[Tensor, float], Tensor],
        draw_noise: Callable[[int], Tensor],
        settings: SamplingSettings,
    ) -> Tensor:
        """Solve the reverse process. `estimate_noise(x, t)` gives minus the score times the noise's deviation."""
        # The steps are denser towards the data, where the detail forms.
        times = (torch.arange(settings.steps, 0, -1, dtype=torch.float64) / settings.steps).square()
        return reverse_diffusion(
            lambda noisy, index: estimate_noise(noisy, times[index].item()),
            self._log_power(times).tolist(),
            lambda index: settings.temperature * draw_noise(index),
            stochastic=settings.solver == "sde",
        )

    def _log_power(self, time: Tensor) -> Tensor:
        """Return ln(signal ** 2) at `time`, which is minus the integral of the linearly rising beta."""
        return -time * (self.beta_min + (self.beta_max - self.beta_min) * time / 2)
