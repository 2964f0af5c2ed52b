"""The encoder that turns frames into the shorter memory that attention reads."""

import torch
from torch import Tensor, nn

from decoder.layers.convolution import MaskedConv
from decoder.layers.masking import masked, stack_frames
from decoder.layers.tacotron import SpeakerJoin
from decoder.taco_mol.settings import TacoMOLSettings


class DownsamplingEncoder(nn.Module):
    def __init__(self, settings: TacoMOLSettings, speaker_dim: int) -> None:
        super().__init__()
        width, self.rates = settings.width, settings.downsample_rates
        self.convs = nn.ModuleList(MaskedConv(rate * width, width, settings.kernel) for rate in self.rates)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in self.rates)
        self.join = SpeakerJoin(width, speaker_dim)
        # This acts as the end-of-text symbol. A crop may end anywhere, so nothing else could cue the stop token.
        self.end_mark = nn.Parameter(0.5 * torch.randn(width))

    def forward(self, frames: Tensor, mask: Tensor, speaker: Tensor) -> Tensor:
        """Downsample frames (B, T, width) into the memory (B, U, width), which is zero in padding."""
        for rate, conv, norm in zip(self.rates, self.convs, self.norms, strict=True):
            frames, mask = stack_frames(frames, mask, rate)
            frames = nn.functional.leaky_relu(norm(conv(frames, mask)), 0.1)
        return masked(self.join(frames, speaker) + last_of(mask) * self.end_mark, mask)


def last_of(mask: Tensor) -> Tensor:
    """Return a mask (B, T, 1) that is True only at each item's last valid position."""
    return mask & ~nn.functional.pad(mask[:, 1:], (0, 0, 0, 1))
