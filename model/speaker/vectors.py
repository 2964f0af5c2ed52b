"""Speakers as vectors that are given, and not learnt."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class FixedVectors(nn.Module):
    """Indices (B,), or recordings' own vectors (B, dim), to (B, dim).

    Encoders differ in scale, so only the direction is kept.
    """

    vectors: Tensor

    def __init__(self, vectors: Sequence[Sequence[float]]) -> None:
        super().__init__()
        self.register_buffer("vectors", torch.tensor(vectors), persistent=False)

    def forward(self, speaker: Tensor) -> Tensor:
        vectors = speaker if speaker.is_floating_point() else self.vectors[speaker]
        return nn.functional.rms_norm(vectors, self.vectors.shape[1:], eps=1e-12)
