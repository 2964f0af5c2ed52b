"""The conditioning that every decoder starts from, made of content, prosody and speaker."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from decoder.base import Setup
from decoder.layers.convolution import MaskedConv
from decoder.layers.masking import masked, take_frames
from util.audio.core import SPEECH_LEVEL
from util.batch import Batch

_REFERENCE_HZ = 170.0
_COMB_HZ = (20.0, 2000.0, 30.0)  # start, stop and step; a spectrogram resolves single harmonics in this range
_ENERGY_SPREAD = 2.0
_BINNED_HZ, _BINNED_ENERGY, _BIN_DEVIATION = (50.0, 1100.0), (-10.0, -1.0), 0.1


class Conditioning(nn.Module):
    """Turns content and prosody into frames at the output's rate, and the speaker into an embedding.

    An `encoder`, called with (frames, mask), works on the content at its own, usually lower, rate. It takes
    `encoder_width` channels, by default `width`, and gives `width`.
    """

    comb_hz: Tensor
    units: Tensor | None
    content_statistics: Tensor | None

    def __init__(
        self,
        setup: Setup,
        width: int,
        content_kernel: int = 1,
        encoder: nn.Module | None = None,
        encoder_width: int | None = None,
    ) -> None:
        super().__init__()
        self.register_buffer("comb_hz", torch.tensor(np.arange(*_COMB_HZ), dtype=torch.float32), persistent=False)
        self.content = MaskedConv(setup.content_dim, encoder_width or width, content_kernel)
        self.encoder = encoder
        self.register_buffer("units", setup.units, persistent=False)
        statistics = None if setup.content_statistics is None else torch.stack(setup.content_statistics)
        self.register_buffer("content_statistics", statistics, persistent=False)
        self.bins = bins = setup.prosody_bins
        self.prosody = nn.Linear(len(self.comb_hz) + 3, width) if bins is None else nn.Embedding(2 * bins + 1, width)
        if bins is not None:
            nn.init.normal_(self.prosody.weight, std=_BIN_DEVIATION)
        self.speaker, self.prosody_inputs = setup.speaker_encoder, setup.prosody_inputs

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return frames (B, T, width), zero in padding, and speaker embeddings (B, speaker_dim)."""
        content = self._quantised(batch.content)
        if self.content_statistics is not None:
            content = (content - self.content_statistics[0]) / self.content_statistics[1]
        content = self.content(content, batch.content_mask)
        if self.encoder is not None:
            content = self.encoder(content, batch.content_mask)
        prosody = self.prosody(self._prosody_features(batch)) if self.bins is None else self._binned(batch, self.bins)
        frames = align(content, batch.content_position, batch.mask) + prosody
        return masked(frames, batch.mask), self.speaker(batch.speaker)

    def _quantised(self, content: Tensor) -> Tensor:
        """Replace each content frame by its nearest unit, if the model has units."""
        if self.units is None:
            return content
        with torch.autocast(content.device.type, enabled=False):
            return self.units[(content.float() @ self.units.T - self.units.square().sum(dim=1) / 2).argmax(dim=2)]

    def _binned(self, batch: Batch, bins: int) -> Tensor:
        """Embed the bins of log F0 and of log energy as (B, T, width), as FastSpeech2 does."""

        def step(values: Tensor, low: float, high: float) -> Tensor:
            share = (masked(values, batch.mask[..., 0]) - low) / (high - low)
            return (share * bins).long().clamp(0, bins - 1)

        pitch = torch.where(batch.voiced > 0, step(batch.pitch.log(), *map(math.log, _BINNED_HZ)), 2 * bins)
        rows = {"pitch": pitch, "energy": bins + step(batch.energy, *_BINNED_ENERGY)}
        pitch, energy = (self.prosody(row) * (name in self.prosody_inputs) for name, row in rows.items())
        return pitch + energy

    def _prosody_features(self, batch: Batch) -> Tensor:
        """Return the prosody as features (B, T, C). None is normalised over the utterance, so F0 stays absolute."""
        pitch = torch.where(batch.mask, batch.pitch[..., None], _REFERENCE_HZ)
        voiced = masked(batch.voiced[..., None], batch.mask)
        energy = masked(batch.energy[..., None] - math.log(SPEECH_LEVEL), batch.mask) / _ENERGY_SPREAD
        # The comb peaks at the harmonics, since a network is slow to learn their places from one number.
        comb = torch.cos(2 * math.pi * self.comb_hz / pitch) * voiced
        parts = {"pitch": [comb, 2 * torch.log2(pitch / _REFERENCE_HZ), 2 * voiced - 1], "energy": [2 * energy + 1]}
        # An unused input becomes zeros and keeps its columns, so that weights can be fine-tuned with other inputs.
        return torch.cat(
            [part if name in self.prosody_inputs else torch.zeros_like(part) for name in parts for part in parts[name]],
            dim=2,
        )


def align(frames: Tensor, position: Tensor, mask: Tensor) -> Tensor:
    """Interpolate frames (B, U, C) at the fractional indices `position` (B, T), giving (B, T, C)."""
    position = masked(position, mask[..., 0])
    before, after = take_frames(frames, position.floor().long()), take_frames(frames, position.ceil().long())
    return torch.lerp(before, after, position.frac()[..., None].to(frames.dtype))
