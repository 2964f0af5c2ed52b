"""A learned embedding for each training speaker."""

from collections.abc import Sequence
from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from model.speaker.base import BaseSpeakerSettings


class TableSettings(BaseSpeakerSettings):
    type: Literal["table"] = "table"
    dim: PositiveInt = 64


class SpeakerTable(nn.Module):
    """Looks up embeddings (B, dim) for indices (B,). Embeddings, such as those of a blend, pass through."""

    def __init__(self, settings: TableSettings, speakers: Sequence[str]) -> None:
        super().__init__()
        self.speakers = tuple(speakers)
        self.vectors = nn.Parameter(0.5 * torch.randn(len(speakers), settings.dim))

    def forward(self, speaker: Tensor) -> Tensor:
        return speaker if speaker.is_floating_point() else nn.functional.embedding(speaker, self.vectors)

    def adopt(self, vectors: Tensor, speakers: Sequence[str]) -> Tensor:
        """Put another table's `vectors` into this table's order, matched by name. New speakers keep their own."""
        known = dict(zip(speakers, vectors, strict=True))
        own = self.vectors.detach().cpu()
        return torch.stack([known.get(name, vector) for name, vector in zip(self.speakers, own, strict=True)])
