"""Griffin-Lim, the vocoder that needs no weights."""

from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor
from torchaudio.functional import griffinlim

from model.vocoder.base import Melody
from util.settings import Settings
from util.spectrum import Spectrum

_MOMENTUM = 0.99
_UNMIXING_ROUNDS = 20


class GriffinLimSettings(Settings):
    type: Literal["griffin_lim"] = "griffin_lim"
    iterations: PositiveInt = 32

    def build(self, spectrum: Spectrum, device: torch.device) -> "GriffinLim":
        return GriffinLim(self, spectrum)


class GriffinLim:
    """Runs on the CPU, and gives the same audio for the same spectrum."""

    def __init__(self, settings: GriffinLimSettings, spectrum: Spectrum) -> None:
        self._settings, self._spectrum = settings, spectrum
        self._filters = spectrum.mel_filters()

    def __call__(self, log_mel: Tensor, melody: Melody | None = None) -> Tensor:
        spectrum = self._spectrum
        magnitude = self._unmix(log_mel.float().cpu().exp())
        # torchaudio wants a frame on the last sample too, and enough samples to reflect half a transform.
        frames = max(len(magnitude), spectrum.n_fft // spectrum.hop_length + 1)
        magnitude = magnitude[torch.arange(frames + 1).clamp_max(len(magnitude) - 1)]
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            wave = griffinlim(
                magnitude.T,
                torch.hann_window(spectrum.win_length),
                spectrum.n_fft,
                spectrum.hop_length,
                spectrum.win_length,
                power=1.0,
                n_iter=self._settings.iterations,
                momentum=_MOMENTUM,
                length=frames * spectrum.hop_length,
                rand_init=True,
            )
        return torch.nn.functional.pad(wave, (spectrum.first_centre, 0))[: len(log_mel) * spectrum.hop_length]

    def _unmix(self, mel: Tensor) -> Tensor:
        """Magnitudes (T, bins) whose mel bands are `mel`, by multiplicative updates, which stay non-negative."""
        filters = self._filters
        spread = (filters / filters.sum(dim=1, keepdim=True).clamp_min(1e-12)).T
        magnitude = (mel / filters.sum(dim=0)) @ spread
        for _ in range(_UNMIXING_ROUNDS):
            magnitude = magnitude * ((mel / (magnitude @ filters).clamp_min(1e-12)) @ spread)
        return magnitude
