"""Tacotron 2's encoder."""

import torch
from torch import Tensor, nn

from decoder.layers.convolution import MaskedConv
from decoder.layers.dropout import Dropout
from decoder.layers.masking import masked, take_frames
from decoder.layers.tacotron import Lstm
from decoder.taco_ar.settings import EncoderSettings


class Encoder(nn.Module):
    """Maps content (B, U, channels) to (B, U, width). It has layer norm, since batch norm would see padding."""

    def __init__(self, width: int, settings: EncoderSettings) -> None:
        super().__init__()
        channels = settings.channels
        self.convs = nn.ModuleList(MaskedConv(channels, channels, settings.kernel) for _ in range(settings.layers))
        self.norms = nn.ModuleList(nn.LayerNorm(channels) for _ in self.convs)
        self.dropout = Dropout(settings.dropout)
        self.out = BidirectionalLstm(channels, width) if settings.recurrent else MaskedConv(channels, width, 1)

    def forward(self, frames: Tensor, mask: Tensor) -> Tensor:
        for conv, norm in zip(self.convs, self.norms, strict=True):
            frames = self.dropout(norm(conv(frames, mask)).relu())
        return self.out(frames, mask)


class BidirectionalLstm(nn.Module):
    """Runs an LSTM each way. It reverses each item itself, since packed sequences forgo the CPU's fused kernel."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.onward, self.backward = Lstm(inputs, outputs // 2), Lstm(inputs, outputs // 2)

    def forward(self, frames: Tensor, mask: Tensor) -> Tensor:
        frames = masked(frames, mask)
        mirror = (mask.sum(dim=1) - 1 - torch.arange(frames.size(1), device=frames.device)) % frames.size(1)
        backward = take_frames(self.backward(take_frames(frames, mirror))[0], mirror)
        return torch.cat([self.onward(frames)[0], backward], dim=2)
