"""FastSpeech's feed-forward transformer, whose blocks have self-attention and then convolutions."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from decoder.layers.compiling import Compilable
from decoder.layers.convolution import Kernel, MaskedConv
from decoder.layers.dropout import Dropout
from decoder.layers.masking import masked
from decoder.layers.norm import SpeakerNorm
from util.config.settings import Fraction, Settings

_LONGEST_WAVELENGTH = 1000.0  # of the rotary positions, in frames per radian


class TransformerSettings(Settings):
    layers: PositiveInt = 4
    heads: PositiveInt = 2
    filter_channels: PositiveInt = 1024
    kernels: tuple[Kernel, Kernel] = (3, 1)
    dropout: Fraction = 0.1
    window: PositiveInt | None = None  # frames that attention sees to each side; None is all

    def check_width(self, width: int) -> None:
        if width % (2 * self.heads):
            raise ValueError(f"width must be a multiple of twice the {self.heads} heads, but it is {width}.")


class PriorSettings(TransformerSettings):
    """The size of Glow-TTS's text encoder, which the priors of VITS, Grad-TTS and Matcha-TTS took over."""

    layers: PositiveInt = 6
    filter_channels: PositiveInt = 768
    kernels: tuple[Kernel, Kernel] = (3, 3)


class Transformer(nn.Module):
    """A stack of pre-norm blocks over (B, T, width), whose output is zero in padding.

    Positions are rotary, hence relative: with a `window`, a model trained on short crops handles any length.
    """

    def __init__(self, width: int, settings: TransformerSettings, speaker_dim: int | None = None) -> None:
        super().__init__()
        self.window = settings.window
        self.head_width = width // settings.heads
        self.blocks = nn.ModuleList(_Block(width, settings, speaker_dim) for _ in range(settings.layers))
        self.norm = nn.LayerNorm(width)

    def forward(self, frames: Tensor, mask: Tensor, speaker: Tensor | None = None) -> Tensor:
        time = torch.arange(frames.size(1), device=frames.device)
        distance = (time[:, None] - time).abs()
        # Padded frames see themselves, since a row that sees nothing would give NaN.
        visible = mask.transpose(1, 2) | (distance == 0)
        if self.window is not None:
            visible = visible & (distance <= self.window)
        exponents = torch.linspace(0, -1, self.head_width // 2, device=frames.device)
        angles = time[:, None] * _LONGEST_WAVELENGTH**exponents
        rotation = torch.stack([angles.cos(), angles.sin()], dim=2)
        frames = masked(frames, mask)
        for block in self.blocks:
            frames = block(frames, mask, visible[:, None], rotation, speaker)
        return masked(self.norm(frames), mask)


class _Block(Compilable):
    def __init__(self, width: int, settings: TransformerSettings, speaker_dim: int | None) -> None:
        super().__init__()
        self.heads = settings.heads
        self.attention_norm = nn.LayerNorm(width)
        self.query_key = nn.Linear(width, 2 * width)
        self.value = nn.Linear(width, width)
        self.attention_out = nn.Linear(width, width)
        self.filter_norm = nn.LayerNorm(width) if speaker_dim is None else SpeakerNorm(width, speaker_dim)
        self.expand = MaskedConv(width, settings.filter_channels, settings.kernels[0])
        self.contract = MaskedConv(settings.filter_channels, width, settings.kernels[1])
        self.dropout = Dropout(settings.dropout)

    def forward(
        self, frames: Tensor, mask: Tensor, visible: Tensor, rotation: Tensor, speaker: Tensor | None
    ) -> Tensor:
        frames = frames + self.dropout(self._attend(self.attention_norm(frames), visible, rotation))
        normed = self.filter_norm(frames) if speaker is None else self.filter_norm(frames, speaker)
        return frames + self.dropout(self.contract(self.expand(normed, mask).relu(), mask))

    def _attend(self, frames: Tensor, visible: Tensor, rotation: Tensor) -> Tensor:
        """Apply self-attention with the mask `visible` (B, 1, T, T) and `rotation` (T, head width / 2, 2)."""
        value = self.value(frames).unflatten(2, (self.heads, -1)).transpose(1, 2)
        pairs = self.query_key(frames).float().unflatten(2, (2 * self.heads, -1, 2))
        rotated = _complex_product(pairs, rotation[:, None]).flatten(3).to(value.dtype)
        query, key = rotated.transpose(1, 2).chunk(2, dim=1)
        return self.attention_out(_attention(query, key, value, visible).transpose(1, 2).flatten(2))


def _attention(query: Tensor, key: Tensor, value: Tensor, visible: Tensor) -> Tensor:
    """Attend over (B, heads, T, head width), by plain products where they are quicker: in bfloat16 on a CPU."""
    if value.device.type != "cpu" or value.dtype != torch.bfloat16:
        return nn.functional.scaled_dot_product_attention(query, key, value, visible)
    scores = (query * query.size(3) ** -0.5) @ key.mT
    return torch.where(visible, scores, -torch.inf).softmax(dim=3) @ value


def _complex_product(first: Tensor, second: Tensor) -> Tensor:
    """Multiply complex numbers whose real and imaginary parts lie along the last axis."""
    if not torch.compiler.is_compiling():  # the compiler has no complex numbers
        return torch.view_as_real(torch.view_as_complex(first) * torch.view_as_complex(second))
    (a, b), (c, d) = first.unbind(-1), second.unbind(-1)
    return torch.stack([a * c - b * d, a * d + b * c], dim=-1)
