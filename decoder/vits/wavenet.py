"""The WaveNet inside VITS's posterior encoder and flow."""

from torch import Tensor, nn

from decoder.layers.convolution import MaskedConv
from decoder.layers.gated import GatedStack
from decoder.layers.masking import masked


class WaveNet(nn.Module):
    """Maps (B, T, inputs) and a speaker (B, speaker_dim) to (B, T, outputs), zero in padding, without dilation."""

    def __init__(self, inputs: int, outputs: int, channels: int, layers: int, kernel: int, speaker_dim: int) -> None:
        super().__init__()
        self.start = MaskedConv(inputs, channels, 1)
        self.speaker = nn.Linear(speaker_dim, 2 * channels * layers)
        self.stack = GatedStack(channels, layers, kernel)
        self.end = nn.Linear(channels, outputs)

    def forward(self, frames: Tensor, mask: Tensor, speaker: Tensor) -> Tensor:
        shifts = self.speaker(speaker)[:, None].chunk(len(self.stack.gates), dim=2)
        return masked(self.end(self.stack(self.start(frames, mask), mask, shifts)), mask)
