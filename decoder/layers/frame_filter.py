"""Filtering a waveform with a frequency response that changes at every frame."""

import torch
from torch import Tensor, nn

from decoder.layers.masking import hold_last, masked, sample_mask

_WINDOW_HOPS = 4


class FrameFilter(nn.Module):
    window: Tensor

    def __init__(self, hop: int) -> None:
        super().__init__()
        self.hop, self.n_fft = hop, _WINDOW_HOPS * hop
        self.register_buffer("window", torch.hann_window(self.n_fft), persistent=False)

    def forward(self, mask: Tensor, *sources: tuple[Tensor, Tensor]) -> Tensor:
        """The sum (B, T * hop) of the filtered sources, zero in padding.

        Each is samples (B, T * hop) with a real or complex response (B, T, n_fft / 2 + 1).
        """
        # Each item holds its last frame for as far as windows overlap, so that its end neither fades nor sees padding.
        frames = mask.size(1) + _WINDOW_HOPS // 2
        valid = sample_mask(mask, self.hop)
        first, *others = (
            self._stft(masked(wave, valid), frames) * _complex(hold_last(response, mask, frames))
            for wave, response in sources
        )
        spectrum = sum(others, first).transpose(1, 2)
        return masked(torch.istft(spectrum, self.n_fft, self.hop, window=self.window, length=valid.size(1)), valid)

    def _stft(self, wave: Tensor, frames: int) -> Tensor:
        """Samples (B, N) to complex (B, frames, bins)."""
        wave = nn.functional.pad(wave, (0, (frames - 1) * self.hop - wave.size(1)))
        spectrum = torch.stft(wave, self.n_fft, self.hop, window=self.window, pad_mode="constant", return_complex=True)
        return spectrum.transpose(1, 2)


def _complex(values: Tensor) -> Tensor:
    """torch multiplies a complex number by a real one ten times as slowly as by a complex one."""
    return values if values.is_complex() else torch.complex(values, torch.zeros_like(values))
