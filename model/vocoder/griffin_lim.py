"""Griffin-Lim, the vocoder that needs no weights.

The usual form fixes every bin's magnitude, which a mel spectrogram lacks. This one fixes only the bands' sums, so
the harmonics within a band can settle where the phases agree.
"""

from typing import Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from decoder.layers.masking import interpolate_frames
from decoder.waveform.excitation import pitch_phase, pulse_train
from model.vocoder.base import F0
from util.audio.spectrum import Spectrum
from util.config.settings import Settings

_MOMENTUM = 0.99
_FIRST_ROUNDS, _LATER_ROUNDS = 20, 2  # of fitting the magnitudes to the bands
_BREATH = 0.1  # the noise beside the pulses
_TINY, _LEAST_OVERLAP = 1e-12, 1e-11
_BLOCKS = 4


class GriffinLimSettings(Settings):
    type: Literal["griffin_lim"] = "griffin_lim"
    iterations: int = Field(default=32, ge=1, le=10_000)

    def build(self, spectrum: Spectrum, device: torch.device) -> "GriffinLim":
        return GriffinLim(self, spectrum)


class GriffinLim:
    """Fast Griffin-Lim, which runs on the CPU and gives the same audio for the same mel spectrogram."""

    def __init__(self, settings: GriffinLimSettings, spectrum: Spectrum) -> None:
        self._settings, self._spectrum = settings, spectrum
        filters = spectrum.mel_filters()
        self._areas, self._to_bands = filters.sum(dim=0), Banded(filters).multiply
        self._to_bins = Banded((filters / filters.sum(dim=1, keepdim=True).clamp_min(_TINY)).T).multiply

    def __call__(self, log_mel: Tensor, f0: F0 | None = None) -> Tensor:
        spectrum, count = self._spectrum, len(log_mel)
        held = torch.arange(count + 1).clamp_max(count - 1)  # the transform has a frame on the last sample too
        mel = log_mel.float().cpu().exp()[held]
        envelope = self._fitted(self._to_bins(mel / self._areas), mel, _FIRST_ROUNDS)
        transform = Stft(spectrum, count)
        target, previous = transform.analyse(self._source(count, f0)) * envelope, None
        for _ in range(self._settings.iterations):
            rebuilt = transform.analyse(transform.synthesise(self._matched(target, mel)))
            target, previous = rebuilt if previous is None else _with_momentum(previous, rebuilt), rebuilt
        wave = transform.synthesise(self._matched(target, mel))
        return nn.functional.pad(wave, (spectrum.first_centre, 0))[: count * spectrum.hop_length]

    def _source(self, frames: int, f0: F0 | None) -> Tensor:
        """Return the samples (frames * hop,) to start from: pulses at the F0 where it is known, and else noise."""
        hop, rate = self._spectrum.hop_length, self._spectrum.sample_rate
        noise = torch.randn(frames * hop, generator=torch.Generator().manual_seed(0))
        if f0 is None:
            return noise
        mask = torch.ones(1, frames, 1, dtype=torch.bool)
        pulses = pulse_train(*pitch_phase(f0.hz[None].cpu(), mask, hop, rate), rate)[0]
        voiced = interpolate_frames(f0.voiced[None, :, None].cpu(), mask, hop).flatten()
        return noise.lerp(pulses + _BREATH * noise, voiced)

    def _matched(self, target: Tensor, mel: Tensor) -> Tensor:
        """Fit the magnitudes of a complex spectrogram (T + 1, bins) to `mel`, and keep its phases."""
        # It works on the real and imaginary parts, since torch's complex abs and mixed product are ten times slower.
        real, imaginary = target.real.contiguous(), target.imag.contiguous()
        magnitude = (real * real).addcmul_(imaginary, imaginary).clamp_min_(_TINY**2).sqrt_()
        gain = self._fitted(magnitude, mel, _LATER_ROUNDS).div_(magnitude)
        return torch.complex(real.mul_(gain), imaginary.mul_(gain))

    def _fitted(self, magnitude: Tensor, mel: Tensor, rounds: int) -> Tensor:
        """Move magnitudes (T, bins) towards the bands `mel` by multiplicative updates, which stay non-negative."""
        for _ in range(rounds):
            magnitude = self._to_bins(mel / self._to_bands(magnitude).clamp_min_(_TINY)).mul_(magnitude)
        return magnitude


def _with_momentum(previous: Tensor, rebuilt: Tensor) -> Tensor:
    """Extrapolate from `rebuilt` in the direction of the last change."""
    return torch.view_as_complex(torch.view_as_real(previous).lerp(torch.view_as_real(rebuilt), 1 + _MOMENTUM))


class Stft:
    """Transforms between samples (frames * hop,) and complex (frames + 1, bins), with frame t on sample t * hop.

    It reuses its buffers and window sum, which makes it quicker than torch's. Phases count from the window's start.
    """

    def __init__(self, spectrum: Spectrum, frames: int) -> None:
        self._n_fft, self._hop, self._frames = spectrum.n_fft, spectrum.hop_length, frames
        self._window = torch.hann_window(spectrum.win_length)
        self._lead = spectrum.n_fft // 2 - (spectrum.n_fft - spectrum.win_length) // 2
        self._padded = torch.zeros(frames + 1, spectrum.n_fft)
        self._gain = 1 / self._overlap_add(self._window.expand(frames + 1, -1)).clamp_min(_LEAST_OVERLAP)

    def analyse(self, wave: Tensor) -> Tensor:
        width = len(self._window)
        windows = nn.functional.pad(wave, (self._lead, width - self._lead)).unfold(0, width, self._hop)
        torch.mul(windows, self._window, out=self._padded[:, :width])
        return torch.fft.rfft(self._padded)

    def synthesise(self, bins: Tensor) -> Tensor:
        return self._overlap_add(torch.fft.irfft(bins, self._n_fft)[:, : len(self._window)]) * self._gain

    def _overlap_add(self, windows: Tensor) -> Tensor:
        """Window the frames (frames + 1, win_length) and sum them at their places, in place for speed."""
        parts = self._window.split(self._hop)
        rows = torch.zeros(self._frames + len(parts) + 1, self._hop)
        for first, (part, weights) in enumerate(zip(windows.split(self._hop, dim=1), parts, strict=True)):
            rows[first : first + len(part), : len(weights)].addcmul_(part, weights)
        return rows.flatten()[self._lead :][: self._frames * self._hop]


class Banded:
    """A matrix (N, M) that is zero far from its diagonal, as a filterbank is. Products skip most of the zeros."""

    def __init__(self, matrix: Tensor) -> None:
        self._shape, self._blocks, step = matrix.shape, [], -(-len(matrix) // _BLOCKS)
        for rows in (slice(first, first + step) for first in range(0, len(matrix), step)):
            if reached := matrix[rows].any(dim=0).nonzero()[:, 0].tolist():
                columns = slice(reached[0], reached[-1] + 1)
                self._blocks.append((rows, columns, matrix[rows, columns].contiguous()))

    def multiply(self, values: Tensor) -> Tensor:
        """Return `values @ matrix`, from (T, N) to (T, M)."""
        product = torch.zeros(len(values), self._shape[1])
        for rows, columns, block in self._blocks:
            product[:, columns].addmm_(values[:, rows], block)
        return product
