"""Tacotron's layers: the pre-net, the post-net, the LSTM, and joining the speaker embedding to each frame."""

from itertools import pairwise
from statistics import NormalDist
from typing import Literal

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from decoder.layers.convolution import Kernel, MaskedConv
from decoder.layers.dropout import Dropout
from util.batch import Batch
from util.config.settings import Fraction, Settings, Sizes

LstmState = tuple[Tensor, Tensor]  # hidden and cell, (B, channels) each

JoinKind = Literal["concat", "add"]


class PrenetSettings(Settings):
    channels: Sizes = (256, 256)  # of each layer
    dropout: Fraction = 0.5  # in synthesis too


class Prenet(nn.Module):
    """Tacotron's prenet. Its dropout stays on, or the decoder would follow its own frames and not the content."""

    def __init__(self, n_mels: int, settings: PrenetSettings) -> None:
        super().__init__()
        self.settings = settings
        self.layers = nn.ModuleList(nn.Linear(*widths) for widths in pairwise((n_mels, *settings.channels)))

    def draw_gains(self, batch: Batch) -> Tensor:
        """Draw the dropout of all layers (B, T, sum(channels)) from the items' seeds, so that synthesis repeats."""
        rate = self.settings.dropout
        threshold = NormalDist().inv_cdf(rate) if rate else -float("inf")
        return (batch.noise(sum(self.settings.channels), "prenet") > threshold) / (1 - rate)

    def forward(self, frames: Tensor, gains: Tensor) -> Tensor:
        """Map frames (B, S, n_mels) to (B, S, channels[-1]), with S frames of the gains from `draw_gains`."""
        for layer, gain in zip(self.layers, gains.split(list(self.settings.channels), dim=2), strict=True):
            frames = layer(frames).relu() * gain
        return frames


def previous_frames(frames: Tensor) -> Tensor:
    """Delay (B, T, C) by one frame, starting from zeros, as teacher forcing feeds it back."""
    return nn.functional.pad(frames[:, :-1], (0, 0, 1, 0))


class PostnetSettings(Settings):
    layers: NonNegativeInt = 5  # 0 is no postnet
    channels: PositiveInt = 256
    kernel: Kernel = 5
    dropout: Fraction = 0.5


class Postnet(nn.Module):
    """Adds a correction to (B, T, n_mels). It has layer norm, since batch norm would see padding and other items."""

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


class Lstm(nn.Module):
    """One forward LSTM layer. It needs no mask, since padding comes after an item's frames."""

    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(inputs, channels, batch_first=True)

    def forward(self, frames: Tensor, state: LstmState | None = None) -> tuple[Tensor, LstmState]:
        """Map (B, T, inputs) to (B, T, channels), and return the state from which a later call goes on."""
        if state is not None and frames.size(1) == 1:
            # The sequence kernel rearranges its weights at every call, which costs far more than one frame does.
            hidden, cell = torch.lstm_cell(frames[:, 0], state, *self.lstm.parameters())
            return hidden[:, None], (hidden, cell)
        # Not every CPU has this kernel in reduced precision. cuDNN's runs in float16 even under bfloat16 autocast,
        # where no loss scaling keeps its gradients from underflowing.
        with torch.autocast(frames.device.type, enabled=False):
            outputs, (hidden, cell) = self.lstm(frames.float(), state and (state[0][None], state[1][None]))
        return outputs, (hidden[0], cell[0])


class SpeakerJoin(nn.Module):
    """Adds the direction of a speaker embedding (B, speaker_dim) to frames (B, T, width).

    Concatenating and then projecting equals a sum of two projections, so the speaker's is made once an item.
    """

    def __init__(self, width: int, speaker_dim: int, kind: JoinKind = "concat") -> None:
        super().__init__()
        self.frames = nn.Linear(width, width, bias=False) if kind == "concat" else nn.Identity()
        self.speaker = nn.Linear(speaker_dim, width)

    def forward(self, frames: Tensor, speaker: Tensor) -> Tensor:
        direction = nn.functional.rms_norm(speaker, speaker.shape[1:])
        return self.frames(frames) + self.speaker(direction)[:, None]
