"""The normalising flow between the posterior's latent and the prior's."""

import torch
from torch import Tensor, nn

from decoder.vits.settings import FlowSettings
from decoder.vits.wavenet import WaveNet


class Flow(nn.Module):
    """Couplings over latents (B, T, C) that only shift, so the flow keeps volume and has no log-determinant."""

    def __init__(self, latent_channels: int, settings: FlowSettings, speaker_dim: int) -> None:
        super().__init__()
        half = latent_channels // 2
        shifts = [
            WaveNet(half, half, settings.channels, settings.layers, settings.kernel, speaker_dim)
            for _ in range(settings.couplings)
        ]
        for shift in shifts:  # start as the identity
            nn.init.zeros_(shift.end.weight)
            nn.init.zeros_(shift.end.bias)
        self.shifts = nn.ModuleList(shifts)

    def forward(self, latent: Tensor, mask: Tensor, speaker: Tensor) -> Tensor:
        """Map a latent of the posterior into the prior's space."""
        first, second = latent.chunk(2, dim=2)
        for shift in self.shifts:
            first, second = second + shift(first, mask, speaker), first
        return torch.cat([first, second], dim=2)

    def inverse(self, latent: Tensor, mask: Tensor, speaker: Tensor) -> Tensor:
        first, second = latent.chunk(2, dim=2)
        for shift in reversed(self.shifts):
            first, second = second, first - shift(second, mask, speaker)
        return torch.cat([first, second], dim=2)
