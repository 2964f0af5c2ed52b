"""Tacotron's bottleneck between one output frame and the next."""

from itertools import pairwise
from statistics import NormalDist

from torch import Tensor, nn

from util.batch import Batch
from util.settings import Fraction, Settings, Sizes


class PrenetSettings(Settings):
    channels: Sizes = (256, 256)  # of each layer
    dropout: Fraction = 0.5  # in synthesis too


class Prenet(nn.Module):
    """Its dropout never turns off: a decoder that saw its own frames clearly would follow them, not the content."""

    def __init__(self, n_mels: int, settings: PrenetSettings) -> None:
        super().__init__()
        self.settings = settings
        self.layers = nn.ModuleList(nn.Linear(*widths) for widths in pairwise((n_mels, *settings.channels)))

    def draw_gains(self, batch: Batch) -> Tensor:
        """The dropout of all layers (B, T, sum(channels)). It follows the items' seeds, so synthesis can repeat."""
        rate = self.settings.dropout
        threshold = NormalDist().inv_cdf(rate) if rate else -float("inf")
        return (batch.noise(sum(self.settings.channels), "prenet") > threshold) / (1 - rate)

    def forward(self, frames: Tensor, gains: Tensor) -> Tensor:
        """(B, S, n_mels) to (B, S, channels[-1]), with S frames of `draw_gains`."""
        for layer, gain in zip(self.layers, gains.split(list(self.settings.channels), dim=2), strict=True):
            frames = layer(frames).relu() * gain
        return frames


def previous_frames(frames: Tensor) -> Tensor:
    """What teacher forcing feeds back: (B, T, C) delayed by one frame, starting from zeros."""
    return nn.functional.pad(frames[:, :-1], (0, 0, 1, 0))
