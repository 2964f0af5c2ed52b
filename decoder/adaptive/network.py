"""The adaptive decoder's network.

Its first layers do not know the speaker. They give each frame an average envelope and a few keys. A speaker embedding
is the matrix that maps those keys to how the speaker's envelope differs from the average, so ridge regression finds it.
The last layers refine that estimate.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from decoder.adaptive.settings import AdaptiveSettings
from decoder.base import Setup
from decoder.layers.masking import blend_neighbours, masked
from decoder.source_filter.network import ConvolutionBlock, interpolation, pitch_height
from decoder.source_filter.synthesizer import Synthesizer
from util.errors import TimbrelError

_FUTURE = 2  # content frames that the first layer reads ahead, except in a stream
_PERIODICITY_POINTS, _SUMMARY = 17, 64
_LOG_RIDGE = 4.2  # at the start of training, in frames
_NOISE_BLUR, _BLURRED_DEVIATION = 0.6, 0.583


class Sums(NamedTuple):
    """All that ridge regression needs of some speech. They add up over frames, and keep no order."""

    gram: Tensor  # (..., keys, keys)
    cross: Tensor  # (..., keys, points)


class AdaptiveFilter(nn.Module):
    """Every convolution is causal, so any way of cutting the frames into blocks gives the same output."""

    content_mean: Tensor
    content_deviation: Tensor
    projection: Tensor
    mean_envelope: Tensor
    to_bands: Tensor
    to_periodicity: Tensor

    def __init__(self, settings: AdaptiveSettings, setup: Setup) -> None:
        super().__init__()
        self.settings, spectrum, width = settings, setup.spectrum, settings.width
        self.points, channels = spectrum.n_mels // 2 + 1, min(settings.content_channels, setup.content_dim)
        keys, spare = divmod(setup.speaker_dim, self.points)
        if spare or keys < 2:
            raise TimbrelError(
                f"Bad setting speaker.dim: this decoder's embedding has {self.points} numbers for each of two or more "
                f"keys, and {setup.speaker_dim} does not fit.",
                f"Set speaker.type=table and speaker.dim={48 * self.points}.",
            )
        sizes = width, settings.filter_channels, settings.kernel
        self.content = nn.Linear((1 + _FUTURE) * channels, width)
        self.content_blocks = nn.ModuleList(ConvolutionBlock(*sizes, True, 0) for _ in range(settings.content_layers))
        self.content_head = nn.Linear(width, keys - 1 + self.points)
        log_ridge = _LOG_RIDGE * (torch.arange(keys) > 0)  # only pretraining solves for embeddings as it trains
        self.log_ridge = nn.Parameter(log_ridge) if settings.pretraining else nn.Buffer(log_ridge)
        self.summary, self.join = nn.Linear(setup.speaker_dim, _SUMMARY), nn.Linear(2 * self.points + 1, width)
        self.blocks = nn.ModuleList(ConvolutionBlock(*sizes, True, _SUMMARY) for _ in range(settings.layers))
        self.head = nn.Linear(width, self.points + 1 + _PERIODICITY_POINTS)
        self.head.weight.data *= 0.1
        self.synthesizer = Synthesizer(spectrum, settings.noise_above_hz, settings.sampling.postfilter)
        mean, deviation = setup.content_statistics or (torch.zeros(setup.content_dim), torch.ones(setup.content_dim))
        self.register_buffer("content_mean", mean.clone())
        self.register_buffer("content_deviation", deviation.clone())
        self.register_buffer("projection", torch.eye(setup.content_dim, channels))
        self.register_buffer("to_bands", interpolation(self.points, spectrum.n_mels), persistent=False)
        self.register_buffer("to_periodicity", interpolation(_PERIODICITY_POINTS, spectrum.n_mels), persistent=False)
        self.register_buffer("mean_envelope", setup.mel_mean - spectrum.mel_of_noise().log())

    def initial_histories(self, items: int, layers: int) -> list[Tensor]:
        return [self.to_bands.new_zeros(items, self.settings.kernel - 1, self.settings.width)] * layers

    def standardised(self, content: Tensor) -> Tensor:
        return (content - self.content_mean) / self.content_deviation

    def encode(
        self, content: Tensor, mask: Tensor, reads_ahead: Tensor, histories: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """Map content (B, U, D) to frames (B, U, width). `reads_ahead` (B,) is 0 for an item that is as in a stream."""
        frames = self.standardised(content) @ self.projection
        if self.training and self.settings.content_noise:
            noise = blend_neighbours(torch.randn_like(frames), mask, _NOISE_BLUR)  # white noise would average out
            frames = frames + self.settings.content_noise / _BLURRED_DEVIATION * noise
        frames = masked(frames / 3, mask)
        later = nn.functional.pad(frames, (0, 0, 0, _FUTURE)) * reads_ahead[:, None, None]
        future = [later[:, step : step + frames.size(1)] for step in range(1, _FUTURE + 1)]
        frames = self.content(torch.cat([frames, *future], dim=2))
        return _through(self.content_blocks, frames, histories)

    def sums(self, encoded: Tensor, envelope: Tensor, mask: Tensor) -> Sums:
        """Sum over the frames (B, T, width) whose measured log RMS `envelope` is (B, T, n_mels)."""
        keys, average = self._keys_and_average(encoded)
        to_points = (self.to_bands / self.to_bands.sum(dim=1, keepdim=True)).T
        keys, residual = masked(keys, mask), masked((envelope - self.mean_envelope) @ to_points - average, mask)
        return Sums(keys.mT @ keys, keys.mT @ residual)

    def embedding(self, sums: Sums) -> Tensor:
        """Solve for the speaker embeddings (..., speaker_dim)."""
        return torch.linalg.solve(sums.gram + self.log_ridge.exp().diag(), sums.cross).flatten(-2)

    def forward(
        self, encoded: Tensor, f0: Tensor, speaker: Tensor, histories: list[Tensor]
    ) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
        """Decode frames (B, T, width) at the F0 (B, T) in Hz, for the embeddings (B, speaker_dim).

        It returns the log RMS envelope and the regression's estimate of it, both (B, T, n_mels), then the logits
        (B, T, 1 + n_mels) of being voiced and of each band's periodicity, and each block's history.
        """
        with torch.autocast(encoded.device.type, enabled=False):
            keys, average = self._keys_and_average(encoded)
            own = keys @ speaker.unflatten(1, (-1, self.points))
        frames = encoded + self.join(torch.cat([own / 2, average / 2, 8 * pitch_height(f0)[..., None]], dim=2))
        frames, histories = _through(self.blocks, frames, histories, self.summary(speaker))
        with torch.autocast(frames.device.type, enabled=False):
            change, voiced, periodic = self.head(frames.float()).split([self.points, 1, _PERIODICITY_POINTS], dim=2)
            estimate = self.mean_envelope + (average + own) @ self.to_bands
            voicing = 3 * torch.cat([voiced, (voiced + periodic + 2 / 3) @ self.to_periodicity], dim=2)
            return estimate + 2 * change @ self.to_bands, estimate, voicing, histories

    def _keys_and_average(self, encoded: Tensor) -> tuple[Tensor, Tensor]:
        """Return the keys (B, T, keys), of which the first is 1, and the average speaker's envelope (B, T, points)."""
        keys, average = self.content_head(encoded.float()).split([len(self.log_ridge) - 1, self.points], dim=2)
        return nn.functional.pad(keys, (1, 0), value=1.0), average


def _through(
    blocks: nn.ModuleList, frames: Tensor, histories: list[Tensor], *speaker: Tensor
) -> tuple[Tensor, list[Tensor]]:
    kept = []
    for block, history in zip(blocks, histories, strict=True):
        frames, history = block(frames, history, *speaker)
        kept.append(history)
    return nn.functional.layer_norm(frames, frames.shape[-1:]), kept
