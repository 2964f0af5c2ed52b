"""What the noise of the diffusion looks like.

Shaped noise with a loss weighted to match, as in PriorGrad, is the same as white noise on a flattened waveform.
So a prior is a pair of functions between samples (B, T * hop): `flatten` for training and `shape` for synthesis.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from decoder.diffwave.settings import PriorKind
from decoder.layers.masking import interpolate_frames, masked, sample_mask
from decoder.waveform.excitation import FrameFilter
from util.audio.core import SPEECH_LEVEL
from util.audio.spectrum import Spectrogram, Spectrum
from util.batch import Batch

_LEAST_LEVEL = SPEECH_LEVEL / 100
# A flattened waveform keeps a fall of 6 dB an octave from here. Were it white, the loss would be spent on the noise
# that fills most of the bandwidth, and hardly on the harmonics.
_TILT_HZ = 500.0


class StandardPrior(nn.Module):
    """White noise of unit variance. Both functions give zero in padding."""

    spread = SPEECH_LEVEL  # the deviation of a flattened waveform

    def __init__(self, spectrum: Spectrum) -> None:
        super().__init__()
        self.hop = spectrum.hop_length

    def flatten(self, wave: Tensor, batch: Batch) -> Tensor:
        return self._masked(wave, batch)

    def shape(self, flat: Tensor, batch: Batch, log_mel: Tensor) -> Tensor:
        """`log_mel` (B, T, n_mels) is the encoder's prediction."""
        return self._masked(flat, batch)

    def _masked(self, wave: Tensor, batch: Batch) -> Tensor:
        return masked(wave, sample_mask(batch.mask, self.hop))


class EnergyPrior(StandardPrior):
    """White noise as loud as each frame (PriorGrad; Lee et al., 2022)."""

    spread = 1.0

    def flatten(self, wave: Tensor, batch: Batch) -> Tensor:
        return self._masked(wave / self._level(batch), batch)

    def shape(self, flat: Tensor, batch: Batch, log_mel: Tensor) -> Tensor:
        return self._masked(flat * self._level(batch), batch)

    def _level(self, batch: Batch) -> Tensor:
        return interpolate_frames(batch.energy[..., None], batch.mask, self.hop)[..., 0].exp().clamp_min(_LEAST_LEVEL)


class SpectrumPrior(StandardPrior):
    """Noise through a minimum-phase filter shaped like the mel spectrogram (after SpecGrad; Koizumi et al., 2022)."""

    spread = 1.0
    bands_to_bins: Tensor
    causal: Tensor

    def __init__(self, spectrum: Spectrum) -> None:
        super().__init__(spectrum)
        self.spectrogram, self.filter = Spectrogram(spectrum), FrameFilter(self.hop)
        self.register_buffer("bands_to_bins", _bands_to_bins(spectrum, self.filter.n_fft), persistent=False)
        causal = torch.full((self.filter.n_fft // 2 + 1,), 2.0)
        causal[[0, -1]] = 1
        self.register_buffer("causal", causal, persistent=False)

    def flatten(self, wave: Tensor, batch: Batch) -> Tensor:
        return self._filter(wave, batch.mask, self.spectrogram.log_mel(self._masked(wave, batch), batch.mask), -1)

    def shape(self, flat: Tensor, batch: Batch, log_mel: Tensor) -> Tensor:
        # Few steps or a low temperature leave a sample less flat than real ones are, so it is flattened once more.
        checked = self._filter(flat, batch.mask, log_mel, 1)
        return self._filter(self.flatten(checked, batch), batch.mask, log_mel, 1)

    def _filter(self, wave: Tensor, mask: Tensor, log_mel: Tensor, power: int) -> Tensor:
        with torch.autocast(wave.device.type, enabled=False):
            log_gain = ((2 * log_mel.float()).exp() @ self.bands_to_bins).clamp_min(1e-20).log() / 2
            # Folding the cepstrum onto positive times gives the minimum phase, which is about a vocal tract's.
            cepstrum = torch.fft.irfft(log_gain)[..., : len(self.causal)] * self.causal
            return self.filter(mask, (wave, torch.exp(power * torch.fft.rfft(cepstrum, self.filter.n_fft))))


def build_prior(kind: PriorKind, spectrum: Spectrum) -> StandardPrior:
    return {"standard": StandardPrior, "energy": EnergyPrior, "spectrum": SpectrumPrior}[kind](spectrum)


def _bands_to_bins(spectrum: Spectrum, n_fft: int) -> Tensor:
    """Weights (n_mels, bins) from squared mel magnitudes to the squared gain that gives them to a flattened wave."""
    filters = spectrum.mel_filters().numpy()
    centres = np.fft.rfftfreq(spectrum.n_fft, 1 / spectrum.sample_rate) @ filters / filters.sum(axis=0)
    hz = np.fft.rfftfreq(n_fft, 1 / spectrum.sample_rate)
    weights = np.stack([np.interp(hz, centres, band) for band in np.eye(len(centres))])
    # The mean of a Rayleigh magnitude under a Hann window, through each band.
    of_white_noise = math.sqrt(math.pi / 4 * 3 / 8 * spectrum.win_length) * filters.sum(axis=0)
    tilt = 1 / (1 + (hz / _TILT_HZ) ** 2)
    return torch.tensor(weights / of_white_noise[:, None] ** 2 * tilt.mean() / tilt, dtype=torch.float32)
