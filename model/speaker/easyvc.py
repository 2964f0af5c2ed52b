"""Speakers as the vectors that one of EasyVC's encoders has dumped."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from util.settings import Settings


class EasyVCSpeakerSettings(Settings):
    type: Literal["easyvc"] = "easyvc"
    name: str  # the feature's folder in the dump
    dim: PositiveInt


class FixedVectors(nn.Module):
    """Indices (B,) to vectors (B, dim). Encoders differ in scale, so only the direction is kept."""

    vectors: Tensor

    def __init__(self, vectors: Sequence[Sequence[float]]) -> None:
        super().__init__()
        self.register_buffer("vectors", torch.tensor(vectors), persistent=False)

    def forward(self, speaker: Tensor) -> Tensor:
        return nn.functional.rms_norm(self.vectors[speaker], self.vectors.shape[1:], eps=1e-12)

    @contextmanager
    def with_guest(self, vector: Sequence[float]) -> Iterator[int]:
        """The index that stands for `vector` during the block."""
        own = self.vectors
        self.vectors = torch.cat([own, own.new_tensor([vector])])
        try:
            yield len(own)
        finally:
            self.vectors = own
