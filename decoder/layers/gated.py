"""WaveNet's stack of gated residual convolutions."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from decoder.layers.convolution import MaskedConv


class GatedStack(nn.Module):
    """Non-causal: (B, T, channels) to the sum of the layers' skip outputs, of the same shape.

    The dilation doubles with each layer, and returns to 1 after `dilation_cycle` of them.
    """

    def __init__(
        self, channels: int, layers: int, kernel: int, dilation_cycle: int = 1, residual_scale: float = 1.0
    ) -> None:
        super().__init__()
        self.residual_scale = residual_scale
        self.gates = nn.ModuleList(
            MaskedConv(channels, 2 * channels, kernel, dilation=2 ** (layer % dilation_cycle))
            for layer in range(layers)
        )
        self.skips = nn.ModuleList(nn.Linear(channels, channels) for _ in range(layers))
        self.residuals = nn.ModuleList(nn.Linear(channels, channels) for _ in range(layers - 1))

    def forward(self, hidden: Tensor, mask: Tensor, shifts: Iterable[Tensor]) -> Tensor:
        """`shifts` conditions the gates: for each layer, (B, T or 1, 2 * channels)."""
        total = torch.zeros_like(hidden)
        for layer, (gate, skip, shift) in enumerate(zip(self.gates, self.skips, shifts, strict=True)):
            signal, opening = (gate(hidden, mask) + shift).chunk(2, dim=2)
            gated = signal.tanh() * opening.sigmoid()
            total = total + skip(gated)
            if layer < len(self.residuals):
                hidden = (hidden + self.residuals[layer](gated)) * self.residual_scale
        return total
