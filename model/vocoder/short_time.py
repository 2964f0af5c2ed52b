"""The short-time Fourier transform and its inverse for one length, with all that does not change worked out once."""

import torch
from torch import Tensor, nn

from util.spectrum import Spectrum

_LEAST_OVERLAP = 1e-11


class ShortTime:
    """Between samples (frames * hop,) and complex (frames + 1, bins), whose frame t is centred on sample t * hop.

    Unlike in torch's, phases count from the window's start.
    """

    def __init__(self, spectrum: Spectrum, frames: int) -> None:
        self._n_fft, self._hop, self._frames = spectrum.n_fft, spectrum.hop_length, frames
        self._window = torch.hann_window(spectrum.win_length)
        self._lead = spectrum.n_fft // 2 - (spectrum.n_fft - spectrum.win_length) // 2
        self._padded = torch.zeros(frames + 1, spectrum.n_fft)
        self._gain = 1 / self._overlapped(self._window.expand(frames + 1, -1)).clamp_min(_LEAST_OVERLAP)

    def analyse(self, wave: Tensor) -> Tensor:
        width = len(self._window)
        windows = nn.functional.pad(wave, (self._lead, width - self._lead)).unfold(0, width, self._hop)
        torch.mul(windows, self._window, out=self._padded[:, :width])
        return torch.fft.rfft(self._padded)

    def synthesise(self, bins: Tensor) -> Tensor:
        return self._overlapped(torch.fft.irfft(bins, self._n_fft)[:, : len(self._window)]) * self._gain

    def _overlapped(self, windows: Tensor) -> Tensor:
        """The sum of (frames + 1, win_length), each windowed and at its place."""
        parts = self._window.split(self._hop)
        rows = torch.zeros(self._frames + len(parts) + 1, self._hop)
        for first, (part, weights) in enumerate(zip(windows.split(self._hop, dim=1), parts, strict=True)):
            rows[first : first + len(part), : len(weights)].addcmul_(part, weights)
        return rows.flatten()[self._lead :][: self._frames * self._hop]
