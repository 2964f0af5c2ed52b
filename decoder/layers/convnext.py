"""The ConvNeXt block (Liu et al., 2022), with its convolution over time."""

from collections.abc import Callable

from torch import Tensor, nn

from decoder.layers.convolution import MaskedConv


class ConvNeXtBlock(nn.Module):
    """A residual block over (B, T, channels). Any further arguments of `forward`, such as a speaker, go to the norm."""

    def __init__(self, channels: int, filter_channels: int, kernel: int, norm: Callable[[int], nn.Module]) -> None:
        super().__init__()
        self.depthwise = MaskedConv(channels, channels, kernel, groups=channels)
        self.norm = norm(channels)
        self.expand = nn.Linear(channels, filter_channels)
        self.contract = nn.Linear(filter_channels, channels)

    def forward(self, frames: Tensor, mask: Tensor, *condition: Tensor) -> Tensor:
        normed = self.norm(self.depthwise(frames, mask), *condition)
        return frames + self.contract(nn.functional.gelu(self.expand(normed)))
