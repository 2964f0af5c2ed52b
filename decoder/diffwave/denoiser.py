"""DiffWave's denoiser, a stack of gated and dilated convolutions over the waveform."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from decoder.diffwave.settings import DenoiserSettings
from decoder.layers.diffusion import TimeEmbedding
from decoder.layers.gated import GatedStack
from decoder.layers.masking import hold_last, sample_mask

_KERNEL = 3


class Denoiser(nn.Module):
    def __init__(self, inputs: int, width: int, settings: DenoiserSettings, hop: int, speaker_dim: int) -> None:
        super().__init__()
        channels, self.layers, self.fold = settings.channels, settings.layers, settings.fold
        self.positions_per_frame = hop // settings.fold
        self.start = nn.Linear(inputs * settings.fold, channels)
        self.step = TimeEmbedding(8 * channels, 8 * channels)
        self.from_item = nn.Linear(8 * channels + speaker_dim, 2 * channels * settings.layers)
        self.from_frames = nn.Linear(width, 2 * channels * settings.layers, bias=False)
        self.stack = GatedStack(channels, settings.layers, _KERNEL, settings.dilation_cycle, math.sqrt(0.5))
        self.hidden, self.out = nn.Linear(channels, channels), nn.Linear(channels, settings.fold)
        nn.init.zeros_(self.out.weight)

    def forward(self, signals: Tensor, frames: Tensor, mask: Tensor, step: Tensor, speaker: Tensor) -> Tensor:
        """Map signals (B, T * hop, inputs), encoded frames (B, T, width) and steps (B,) to samples (B, T * hop)."""
        # Projecting before upsampling costs one product an item for the step and speaker, and one a frame for the rest.
        item = self.from_item(torch.cat([nn.functional.silu(self.step(step)), speaker], dim=1))
        shifts = self.from_frames(frames) + item[:, None]
        upsampled = _upsampled(shifts, mask, self.positions_per_frame, self.layers)
        hidden = self.start(signals.unflatten(1, (-1, self.fold)).flatten(2))
        skips = self.stack(hidden, sample_mask(mask, self.positions_per_frame)[..., None], upsampled)
        return self.out(nn.functional.silu(self.hidden(skips / math.sqrt(self.layers)))).flatten(1)


def _upsampled(shifts: Tensor, mask: Tensor, factor: int, layers: int) -> Iterator[Tensor]:
    """Upsample (B, T, layers * C), and yield (B, T * factor, C) for each layer in turn.

    This is `interpolate_frames` as a product, whose gradient takes one pass over the result.
    """
    held = hold_last(shifts, mask, shifts.size(1) + 1)
    ramp = torch.arange(factor, device=shifts.device) / factor
    shares = torch.stack([1 - ramp, ramp], dim=1).to(shifts.dtype).expand(len(shifts) * shifts.size(1), -1, -1)
    for ends in torch.stack([held[:, :-1], held[:, 1:]], dim=2).flatten(0, 1).chunk(layers, dim=2):
        yield torch.bmm(shares, ends).view(len(shifts), -1, ends.size(2))
