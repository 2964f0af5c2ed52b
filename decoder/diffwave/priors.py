"""What the noise of the diffusion looks like.

Shaped noise with a loss weighted to match, as in PriorGrad, is the same as white noise on a flattened waveform.
So a prior is a pair of functions between samples (B, T * hop): `flatten` for training and `shape` for synthesis.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from decoder.diffwave.settings import PriorKind
from decoder.layers.frame_filter import FrameFilter
from decoder.layers.masking import interpolate_frames, masked, sample_mask
from util.audio import SPEECH_LEVEL
from util.batch import Batch
from util.spectrum import Spectrum

_LEAST_LEVEL = SPEECH_LEVEL / 100
_LEAST_GAIN = 1e-5  # about the noise of 16-bit samples
_SMOOTHING_HZ = 120.0  # enough to level out the harmonics, which are the denoiser's to make


class StandardPrior(nn.Module):
    """White noise of unit variance. In both functions, `log_mel` (B, T, n_mels) is the encoder's prediction."""

    spread = SPEECH_LEVEL  # the deviation of a flattened waveform

    def __init__(self, spectrum: Spectrum) -> None:
        super().__init__()
        self.hop = spectrum.hop_length

    def flatten(self, wave: Tensor, batch: Batch, log_mel: Tensor) -> Tensor:
        return self._apply_gain(wave, batch, log_mel, -1)

    def shape(self, flat: Tensor, batch: Batch, log_mel: Tensor) -> Tensor:
        return self._apply_gain(flat, batch, log_mel, 1)

    def _apply_gain(self, wave: Tensor, batch: Batch, log_mel: Tensor, power: int) -> Tensor:
        return masked(wave, sample_mask(batch.mask, self.hop))


class EnergyPrior(StandardPrior):
    """White noise as loud as each frame (PriorGrad; Lee et al., 2022)."""

    spread = 1.0

    def _apply_gain(self, wave: Tensor, batch: Batch, log_mel: Tensor, power: int) -> Tensor:
        energy = interpolate_frames(batch.energy[..., None], batch.mask, self.hop)[..., 0]
        gain = torch.exp(power * energy.clamp_min(math.log(_LEAST_LEVEL)))
        return masked(wave * gain, sample_mask(batch.mask, self.hop))


class SpectrumPrior(StandardPrior):
    """Noise through a minimum-phase filter with the predicted envelope (SpecGrad; Koizumi et al., 2022)."""

    spread = 1.0
    bands_to_bins: Tensor
    causal: Tensor

    def __init__(self, spectrum: Spectrum) -> None:
        super().__init__(spectrum)
        self.filter = FrameFilter(self.hop)
        self.register_buffer("bands_to_bins", _smoothing(spectrum, self.filter.n_fft), persistent=False)
        causal = torch.full((self.filter.n_fft // 2 + 1,), 2.0)
        causal[[0, -1]] = 1
        self.register_buffer("causal", causal, persistent=False)

    def _apply_gain(self, wave: Tensor, batch: Batch, log_mel: Tensor, power: int) -> Tensor:
        with torch.autocast(wave.device.type, enabled=False):
            log_gain = ((2 * log_mel.float()).exp() @ self.bands_to_bins + _LEAST_GAIN**2).log() / 2
            # Folding the cepstrum onto positive times gives the minimum phase, which is about a vocal tract's.
            cepstrum = torch.fft.irfft(log_gain)[..., : len(self.causal)] * self.causal
            return self.filter(batch.mask, (wave, torch.exp(power * torch.fft.rfft(cepstrum, self.filter.n_fft))))


def build_prior(kind: PriorKind, spectrum: Spectrum) -> StandardPrior:
    return {"standard": StandardPrior, "energy": EnergyPrior, "spectrum": SpectrumPrior}[kind](spectrum)


def _smoothing(spectrum: Spectrum, n_fft: int) -> Tensor:
    """Weights (n_mels, bins) from squared mel magnitudes to the squared gain that would give them to white noise."""
    filters = spectrum.mel_filters().numpy()
    centres = np.fft.rfftfreq(spectrum.n_fft, 1 / spectrum.sample_rate) @ filters / filters.sum(axis=0)
    hz = np.fft.rfftfreq(n_fft, 1 / spectrum.sample_rate).clip(centres[0], centres[-1])
    spacing = np.gradient(centres)[:, None] if len(centres) > 1 else np.ones((1, 1))
    weights = np.exp(-0.5 * ((hz - centres[:, None]) / np.maximum(spacing / 2, _SMOOTHING_HZ)) ** 2)
    # The mean of a Rayleigh magnitude under a Hann window, through each band.
    of_white_noise = math.sqrt(math.pi / 4 * 3 / 8 * spectrum.win_length) * filters.sum(axis=0)
    return torch.tensor(weights / weights.sum(axis=0) / of_white_noise[:, None] ** 2, dtype=torch.float32)
