"""Griffin-Lim, the vocoder that needs no weights.

The usual form fixes every bin's magnitude, which a mel spectrum does not tell. This one fixes only the bands' sums, so
the harmonics within a band can settle where the phases agree.
"""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from decoder.layers.harmonics import pitch_phase, pulse_train
from decoder.layers.masking import interpolate_frames
from model.vocoder.base import Melody
from model.vocoder.short_time import ShortTime
from util.banded import Banded
from util.settings import Settings
from util.spectrum import Spectrum

_MOMENTUM = 0.99
_FIRST_ROUNDS, _LATER_ROUNDS = 20, 2  # of fitting the magnitudes to the bands
_BREATH = 0.1  # the noise beside the pulses
_TINY = 1e-12


class GriffinLimSettings(Settings):
    type: Literal["griffin_lim"] = "griffin_lim"
    iterations: int = Field(default=32, ge=1, le=10_000)

    def build(self, spectrum: Spectrum, device: torch.device) -> "GriffinLim":
        return GriffinLim(self, spectrum)


class GriffinLim:
    """Runs on the CPU, and gives the same audio for the same spectrum."""

    def __init__(self, settings: GriffinLimSettings, spectrum: Spectrum) -> None:
        self._settings, self._spectrum = settings, spectrum
        filters = spectrum.mel_filters()
        self._areas, self._to_bands = filters.sum(dim=0), Banded(filters).after
        self._to_bins = Banded(filters / filters.sum(dim=1, keepdim=True).clamp_min(_TINY)).transposed_after

    def __call__(self, log_mel: Tensor, melody: Melody | None = None) -> Tensor:
        spectrum, count = self._spectrum, len(log_mel)
        held = torch.arange(count + 1).clamp_max(count - 1)  # the transform has a frame on the last sample too
        mel = log_mel.float().cpu().exp()[held]
        envelope = self._fitted(self._to_bins(mel / self._areas), mel, _FIRST_ROUNDS)
        transform = ShortTime(spectrum, count)
        aim, previous = transform.analyse(self._source(count, melody)) * envelope, None
        for _ in range(self._settings.iterations):
            heard = transform.analyse(transform.synthesise(self._matched(aim, mel)))
            aim, previous = heard if previous is None else _ahead(previous, heard), heard
        wave = transform.synthesise(self._matched(aim, mel))
        return nn.functional.pad(wave, (spectrum.first_centre, 0))[: count * spectrum.hop_length]

    def _source(self, frames: int, melody: Melody | None) -> Tensor:
        """Samples (frames * hop,) to start from: pulses at the pitch where it is known, else noise."""
        hop, rate = self._spectrum.hop_length, self._spectrum.sample_rate
        noise = torch.randn(frames * hop, generator=torch.Generator().manual_seed(0))
        if melody is None:
            return noise
        mask = torch.ones(1, frames, 1, dtype=torch.bool)
        pulses = pulse_train(*pitch_phase(melody.hz[None].cpu(), mask, hop, rate), rate)[0]
        voiced = interpolate_frames(melody.voiced[None, :, None].cpu(), mask, hop).flatten()
        return noise.lerp(pulses + _BREATH * noise, voiced)

    def _matched(self, aim: Tensor, mel: Tensor) -> Tensor:
        """Complex (T + 1, bins), with its magnitudes fitted to `mel`."""
        # In parts, since torch's complex abs and mixed product take ten times as long.
        real, imaginary = aim.real.contiguous(), aim.imag.contiguous()
        magnitude = (real * real).addcmul_(imaginary, imaginary).clamp_min_(_TINY**2).sqrt_()
        gain = self._fitted(magnitude, mel, _LATER_ROUNDS).div_(magnitude)
        return torch.complex(real.mul_(gain), imaginary.mul_(gain))

    def _fitted(self, magnitude: Tensor, mel: Tensor, rounds: int) -> Tensor:
        """(T, bins), moved towards the bands `mel` by multiplicative updates, which stay non-negative."""
        for _ in range(rounds):
            magnitude = self._to_bins(mel / self._to_bands(magnitude).clamp_min_(_TINY)).mul_(magnitude)
        return magnitude


def _ahead(previous: Tensor, heard: Tensor) -> Tensor:
    """Further in the direction of the last change."""
    return torch.view_as_complex(torch.view_as_real(previous).lerp(torch.view_as_real(heard), 1 + _MOMENTUM))
