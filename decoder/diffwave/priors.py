"""The priors of the diffusion's noise: white, as loud as each frame, or shaped like the mel spectrogram.

Shaped noise with a loss weighted to match, as in PriorGrad, is the same as white noise on a flattened waveform. So a
prior is a pair of functions between samples (B, T * hop): `flatten` for training and `shape` for synthesis.
"""

import torch
from torch import Tensor, nn

from decoder.diffwave.settings import PriorKind
from decoder.layers.masking import interpolate_frames, masked, sample_mask
from decoder.waveform.synthesizer import HarmonicPlusNoise, frequency_response, minimum_phase
from util.audio.core import SPEECH_LEVEL
from util.audio.spectrum import Spectrogram, Spectrum
from util.batch import Batch

_LEAST_LEVEL = SPEECH_LEVEL / 100
# A flattened waveform keeps a fall of 6 dB an octave from here. Were it white, the loss would be spent on the noise
# that fills most of the bandwidth, and hardly on the harmonics.
_TILT_HZ = 500.0


class StandardPrior(nn.Module):
    """A prior of white noise with unit variance. `flatten` and `shape` give zero in padding."""

    spread = SPEECH_LEVEL  # the deviation of a flattened waveform

    def __init__(self, spectrum: Spectrum) -> None:
        super().__init__()
        self.hop = spectrum.hop_length

    def flatten(self, wave: Tensor, batch: Batch) -> Tensor:
        return self._masked(wave, batch)

    def shape(self, flat: Tensor, batch: Batch, log_mel: Tensor) -> Tensor:
        """Undo `flatten` for a sampled waveform, given the log-mel (B, T, n_mels) that the encoder predicts."""
        return self._masked(flat, batch)

    def _masked(self, wave: Tensor, batch: Batch) -> Tensor:
        return masked(wave, sample_mask(batch.mask, self.hop))


class EnergyPrior(StandardPrior):
    """A prior of white noise that is as loud as each frame (PriorGrad; Lee et al., 2022)."""

    spread = 1.0

    def flatten(self, wave: Tensor, batch: Batch) -> Tensor:
        return self._masked(wave / self._level(batch), batch)

    def shape(self, flat: Tensor, batch: Batch, log_mel: Tensor) -> Tensor:
        return self._masked(flat * self._level(batch), batch)

    def _level(self, batch: Batch) -> Tensor:
        return interpolate_frames(batch.energy[..., None], batch.mask, self.hop)[..., 0].exp().clamp_min(_LEAST_LEVEL)


class SpectrumPrior(StandardPrior):
    """A prior of noise under a minimum-phase filter with the mel's envelope (after SpecGrad; Koizumi et al., 2022)."""

    spread = 1.0
    to_power: Tensor

    def __init__(self, spectrum: Spectrum) -> None:
        super().__init__(spectrum)
        self.spectrogram, self.synthesizer = Spectrogram(spectrum), HarmonicPlusNoise(spectrum, spectrum.centroid_at)
        tilt = torch.tensor(1 / (1 + (self.synthesizer.bin_hz / _TILT_HZ) ** 2), dtype=torch.float32)
        # This maps squared mel magnitudes to the squared gain that gives them to a flattened waveform.
        to_power = self.synthesizer.to_bins / spectrum.mel_of_noise()[:, None] ** 2 * tilt.mean() / tilt
        self.register_buffer("to_power", to_power, persistent=False)

    def flatten(self, wave: Tensor, batch: Batch) -> Tensor:
        return self._filter(wave, batch.mask, self.spectrogram.log_mel(self._masked(wave, batch), batch.mask), -1)

    def shape(self, flat: Tensor, batch: Batch, log_mel: Tensor) -> Tensor:
        # Few steps or a low temperature leave a sample less flat than real ones are, so it is flattened once more.
        checked = self._filter(flat, batch.mask, log_mel, 1)
        return self._filter(self.flatten(checked, batch), batch.mask, log_mel, 1)

    def _filter(self, wave: Tensor, mask: Tensor, log_mel: Tensor, power: int) -> Tensor:
        with torch.autocast(wave.device.type, enabled=False):
            log_gain = ((2 * log_mel.float()).exp() @ self.to_power).clamp_min(1e-20).log() * (power / 2)
            return self.synthesizer.filter(mask, (wave, frequency_response(log_gain, minimum_phase(log_gain))))


def build_prior(kind: PriorKind, spectrum: Spectrum) -> StandardPrior:
    return {"standard": StandardPrior, "energy": EnergyPrior, "spectrum": SpectrumPrior}[kind](spectrum)
