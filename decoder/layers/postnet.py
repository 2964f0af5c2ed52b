"""Convolutions that predict a correction to a mel spectrum."""

from itertools import pairwise

from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from decoder.layers.convolution import Kernel, MaskedConv
from decoder.layers.dropout import Dropout
from util.settings import Fraction, Settings


class PostnetSettings(Settings):
    layers: NonNegativeInt = 5  # 0 is no postnet
    channels: PositiveInt = 256
    kernel: Kernel = 5
    dropout: Fraction = 0.5


class Postnet(nn.Module):
    """(B, T, n_mels) to the same. Its norms are per frame: batch norm would let padding and batch-mates in."""

    def __init__(self, n_mels: int, settings: PostnetSettings) -> None:
        super().__init__()
        widths = [n_mels] + [settings.channels] * (settings.layers - 1)
        self.convs = nn.ModuleList(MaskedConv(inputs, outputs, settings.kernel) for inputs, outputs in pairwise(widths))
        self.norms = nn.ModuleList(nn.LayerNorm(settings.channels) for _ in self.convs)
        self.dropout = Dropout(settings.dropout)
        self.out = MaskedConv(widths[-1], n_mels, settings.kernel)
        nn.init.zeros_(self.out.conv.weight)  # start by correcting nothing

    def forward(self, mel: Tensor, mask: Tensor) -> Tensor:
        hidden = mel
        for conv, norm in zip(self.convs, self.norms, strict=True):
            hidden = self.dropout(norm(conv(hidden, mask)).tanh())
        return mel + self.out(hidden, mask)
