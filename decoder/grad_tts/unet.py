"""The score network: a U-Net over time and frequency. Images are (B, T, F, C), and masks (B, T, 1, 1)."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from decoder.grad_tts.settings import UNetSettings
from decoder.layers.compiling import Compilable
from decoder.layers.diffusion import TimeEmbedding
from decoder.layers.image_convolution import Geometry, as_image_weight, convolve_image
from decoder.layers.masking import masked

_HEADS, _HEAD_WIDTH = 4, 32


class UNet(nn.Module):
    def __init__(self, settings: UNetSettings, speaker_dim: int) -> None:
        super().__init__()
        widths, self.time_scale = settings.channels, settings.time_scale
        embedding = max(widths[0], 64)
        self.time = TimeEmbedding(embedding, 4 * embedding)
        self.speaker = nn.Linear(speaker_dim, embedding)
        self.down = nn.ModuleList(_Level(*pair, embedding, settings) for pair in pairwise((2, *widths)))
        self.shrink = nn.ModuleList(nn.Conv2d(width, width, 3, 2, 1) for width in widths[:-1])
        self.middle = _Level(widths[-1], widths[-1], embedding, settings)
        upward = list(pairwise(reversed(widths)))
        self.up = nn.ModuleList(_Level(2 * wide, narrow, embedding, settings) for wide, narrow in upward)
        self.grow = nn.ModuleList(nn.ConvTranspose2d(narrow, narrow, 4, 2, 1) for _, narrow in upward)
        self.last = nn.Conv2d(2 * widths[0], widths[0], 3, 1, 1)
        self.out = nn.Linear(widths[0], 1)
        nn.init.zeros_(self.out.weight)

    def forward(self, noisy: Tensor, mean: Tensor, mask: Tensor, time: Tensor, speaker: Tensor) -> Tensor:
        """Map the noisy and the mean mel spectrogram (B, T, F), of any size, and times (B,) to an output (B, T, F)."""
        embedding = nn.functional.silu(self.time(self.time_scale * time) + self.speaker(speaker))
        mask = mask[..., None]
        image = self.down[0](masked(torch.stack([noisy, mean], dim=3), mask), mask, embedding)
        skips = [(image, mask)]
        for shrink, level in zip(self.shrink, list(self.down)[1:], strict=True):
            image, mask = _convolve(shrink, image, mask), mask[:, ::2]
            image = level(image, mask, embedding)
            skips.append((image, mask))
        image = torch.cat([self.middle(image, mask, embedding), skips.pop()[0]], dim=3)
        for level, grow in zip(self.up, self.grow, strict=True):
            image = _convolve(grow, level(image, mask, embedding), mask)
            skip, mask = skips.pop()
            image = torch.cat([image[:, : skip.size(1), : skip.size(2)], skip], dim=3)
        return self.out(nn.functional.silu(_convolve(self.last, image, mask)))[..., 0]


def _convolve(conv: nn.Module, image: Tensor, mask: Tensor) -> Tensor:
    assert isinstance(conv, nn.Conv2d | nn.ConvTranspose2d)
    image, weight = masked(image, mask).permute(0, 3, 1, 2), as_image_weight(conv.weight)
    return convolve_image(image, weight, conv.bias, Geometry.of(conv)).permute(0, 2, 3, 1)


def _normalise(image: Tensor) -> Tensor:
    """Normalise each frame alone. Group norm would reach across time, into padding and beyond a training slice."""
    return nn.functional.layer_norm(image, image.shape[2:])


class _Level(nn.Module):
    def __init__(self, inputs: int, outputs: int, embedding: int, settings: UNetSettings) -> None:
        super().__init__()
        widths = [inputs] + [outputs] * (settings.blocks - 1)
        self.blocks = nn.ModuleList(_ResidualBlock(width, outputs, embedding) for width in widths)
        self.attention = _LinearAttention(outputs) if settings.attention else None

    def forward(self, image: Tensor, mask: Tensor, embedding: Tensor) -> Tensor:
        for block in self.blocks:
            image = block(image, mask, embedding)
        return image if self.attention is None else image + self.attention(image, mask)


class _ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, embedding: int) -> None:
        super().__init__()
        self.first, self.second = nn.Conv2d(inputs, outputs, 3, 1, 1), nn.Conv2d(outputs, outputs, 3, 1, 1)
        self.modulation, self.activation = nn.Linear(embedding, 2 * outputs), _Activation()
        self.shortcut = nn.Identity() if inputs == outputs else nn.Linear(inputs, outputs)

    def forward(self, image: Tensor, mask: Tensor, embedding: Tensor) -> Tensor:
        hidden = self.activation(_convolve(self.first, image, mask), self.modulation(embedding))
        return self.shortcut(image) + _convolve(self.second, hidden, mask)


class _Activation(Compilable):
    def forward(self, image: Tensor, modulation: Tensor) -> Tensor:
        scale, shift = modulation[:, None, None].chunk(2, dim=3)
        return nn.functional.silu(shift.addcmul(_normalise(image), 1 + scale))


class _LinearAttention(Compilable):
    """Attention in which every position reads weighted averages of the whole image, at a cost linear in its size."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, 3 * _HEADS * _HEAD_WIDTH, bias=False)
        self.out = nn.Linear(_HEADS * _HEAD_WIDTH, width)
        nn.init.zeros_(self.out.weight)

    def forward(self, image: Tensor, mask: Tensor) -> Tensor:
        # Queries and values are linear in the places, so their weights go to the small summary, not to every place.
        to_query, to_key, to_value = self.project.weight.unflatten(0, (3, _HEADS, _HEAD_WIDTH))
        places = _normalise(image).flatten(1, 2)
        hidden = torch.where(mask, 0.0, -torch.inf).expand(-1, -1, image.size(2), -1).flatten(1)[:, None]
        keys = torch.baddbmm(hidden, to_key.flatten(0, 1).expand(len(image), -1, -1), places.mT).softmax(dim=2)
        summary = (keys @ places).unflatten(1, (_HEADS, _HEAD_WIDTH)) @ to_value.mT
        mixing = (to_query.mT @ summary).transpose(1, 2).flatten(2) @ self.out.weight.T
        return torch.baddbmm(self.out.bias, places, mixing).view(image.shape)
