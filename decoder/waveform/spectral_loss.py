"""The multi-resolution STFT loss, whose windows range from a part of a pitch period to several."""

import torch
from torch import Tensor, nn

_WINDOWS_MS = (4, 8, 16, 32, 64)
_FLOOR = 1e-4  # of the RMS in a bin, where speech is at 0.05
_WARP_HZ = 700.0
_BINS_IN_A_BAND = 3  # on average; a single bin of noise says little about its level


class ShortTimeMagnitude(nn.Module):
    """Maps samples (B, N) to STFT magnitudes (B, frames, bins), scaled so that white noise has its RMS in each bin."""

    window: Tensor

    def __init__(self, window_ms: int, sample_rate: int) -> None:
        super().__init__()
        window = torch.hann_window(4 * max(2, round(window_ms * sample_rate / 4000)))
        self.register_buffer("window", window / window.norm(), persistent=False)

    def forward(self, wave: Tensor) -> Tensor:
        return self.power(wave).sqrt()

    def power(self, wave: Tensor) -> Tensor:
        size = len(self.window)
        frames = nn.functional.pad(wave.float(), (size // 2, size // 2)).unfold(1, size, size // 2)
        spectrum = torch.fft.rfft(frames * self.window)
        return spectrum.real.square() + spectrum.imag.square() + _FLOOR**2


class SpectralLoss(nn.Module):
    def __init__(self, sample_rate: int) -> None:
        super().__init__()
        self.scales = nn.ModuleList(_Bands(window_ms, sample_rate) for window_ms in _WINDOWS_MS)

    def forward(self, generated: Tensor, real: Tensor) -> Tensor:
        """Return the mean absolute difference in log magnitude of two waveforms (B, N), summed over the items."""
        with torch.autocast(real.device.type, enabled=False):
            errors = [(scale(generated) - scale(real)).abs().mean() for scale in self.scales]
        return torch.stack(errors).mean() * len(real)


class _Bands(nn.Module):
    """Maps samples to log magnitudes (B, frames, bands), in bands that widen with frequency as mel bands do."""

    weights: Tensor

    def __init__(self, window_ms: int, sample_rate: int) -> None:
        super().__init__()
        self.magnitude = ShortTimeMagnitude(window_ms, sample_rate)
        bins = len(self.magnitude.window) // 2 + 1
        bands = max(2, bins // _BINS_IN_A_BAND)
        warped = torch.log1p(torch.linspace(0, sample_rate / 2, bins) / _WARP_HZ)
        weights = (1 - (warped[:, None] / warped[-1] * (bands - 1) - torch.arange(bands)).abs()).clamp_min(0)
        weights = weights[:, weights.sum(dim=0) > 0]
        self.register_buffer("weights", weights / weights.sum(dim=0), persistent=False)

    def forward(self, wave: Tensor) -> Tensor:
        return (self.magnitude.power(wave) @ self.weights).log() / 2
