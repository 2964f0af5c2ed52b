"""The separator's network: for each bin of a spectrogram, the log odds that its power is the music's."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from util.config.settings import Settings

FFT, HOP, BINS = 1024, 256, 512  # at 16 kHz, without the top bin
_BAND, _FEATURES = 8, 4  # bins in a band, and features of a bin
_SHORT_FRAMES, _LONG_FRAMES = 13, 53  # about a syllable, and a few words
_FLOOR = 1e-6  # of power, for samples at the standard level


class SeparatorSizes(Settings):
    band_channels: PositiveInt = 32
    width: PositiveInt = 224
    layers: PositiveInt = 6


def spectrogram(wave: Tensor) -> Tensor:
    """Transform samples (B, N) at 16 kHz to complex frames (B, 1 + N // HOP, BINS)."""
    window = torch.hann_window(FFT, device=wave.device)
    return torch.stft(wave, FFT, HOP, window=window, pad_mode="constant", return_complex=True).mT[..., :BINS]


class SeparatorNetwork(nn.Module):
    """Convolutions within bands follow the notes, and dilated ones over the whole spectrum find the voice."""

    def __init__(self, sizes: SeparatorSizes) -> None:
        super().__init__()
        channels, width, bands = sizes.band_channels, sizes.width, BINS // _BAND
        self.into_bands = nn.Linear(_BAND * _FEATURES, channels)
        self.places = nn.Parameter(torch.zeros(bands, channels))
        self.before = nn.ModuleList(_Block(channels, 3, dilation) for dilation in (1, 4))
        self.narrow, self.into_whole = nn.Linear(channels, 8), nn.Linear(8 * bands + BINS, width)
        self.whole = nn.ModuleList(_Block(width, 1, 2 ** (layer % 6)) for layer in range(sizes.layers))
        self.out_of_whole = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * _BAND * bands))
        self.widen = nn.Linear(2 * _BAND, channels)
        self.after = nn.ModuleList(_Block(channels, 3, dilation) for dilation in (2, 1))
        self.out = nn.Linear(channels, _BAND + _FEATURES)
        self.detector = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 1))

    def forward(self, power: Tensor) -> tuple[Tensor, Tensor]:
        """Map a mixture's power (B, T, BINS) at about the standard level to logits of that shape.

        The second result holds the logits (B, T) that there is any music, and not just a voice and noise.
        """
        features = _features(power).unflatten(2, (-1, _BAND))
        bands = self.into_bands(features.flatten(3)) + self.places
        for block in self.before:
            bands = block(bands)
        whole = self.into_whole(torch.cat([self.narrow(bands).flatten(2), features[..., 1].flatten(2)], 2))[:, :, None]
        for block in self.whole:
            whole = block(whole)
        told = self.out_of_whole(whole[:, :, 0]).unflatten(2, (-1, 2 * _BAND))
        bands = bands + self.widen(told)
        for block in self.after:
            bands = block(bands)
        logits, weights = self.out(bands).split([_BAND, _FEATURES], dim=3)
        logits = logits + told[..., :_BAND] + (features * weights[..., None, :]).sum(dim=4)
        return logits.flatten(2), self.detector(whole)[:, :, 0, 0]


class _Block(nn.Module):
    """A residual convolution over (B, T, bands, C)."""

    def __init__(self, channels: int, bands: int, dilation: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels)
        self.convolution = nn.Conv2d(channels, channels, (3, bands), 1, (dilation, bands // 2), (dilation, 1))

    def forward(self, hidden: Tensor) -> Tensor:
        return hidden + self.convolution(self.norm(hidden).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).relu()


@torch.no_grad()
def _features(power: Tensor) -> Tensor:
    """Compute (B, T, BINS, 4): each bin's level, and its rise over its neighbours and over what is held in time."""

    def pooled(values: Tensor, frames: int, step: int = 1) -> Tensor:
        padded = nn.functional.pad(values, (0, 0, frames // 2 * step, frames // 2 * step), mode="replicate")
        return padded.unfold(1, (frames - 1) * step + 1, 1)[..., ::step]

    level = (power + _FLOOR).log()
    short = pooled((pooled(power, 3).mean(dim=3) + _FLOOR).log(), _SHORT_FRAMES).amin(dim=3)
    long = pooled(short, 5, (_LONG_FRAMES - _SHORT_FRAMES) // 4).amin(dim=3)
    beside = nn.functional.avg_pool1d(level, 15, 1, 7, count_include_pad=False)
    return torch.stack([(level + 4) / 4, (level - beside) / 2, (level - short - 2) / 3, (level - long - 3) / 3], dim=3)
