"""Speakers as embeddings that are given, and not learnt."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

# Without it, a decoder could know each training recording by its embedding, and learn nothing of the voices between.
_JITTER = 0.3


class FixedVectors(nn.Module):
    """Maps speaker indices (B,), or recordings' own embeddings (B, dim), to embeddings (B, dim).

    Encoders differ in scale, so only the direction is kept.
    """

    vectors: Tensor

    def __init__(self, vectors: Sequence[Sequence[float]]) -> None:
        super().__init__()
        self.register_buffer("vectors", torch.tensor(vectors), persistent=False)

    def forward(self, speaker: Tensor) -> Tensor:
        vectors = speaker if speaker.is_floating_point() else self.vectors[speaker]
        vectors = nn.functional.rms_norm(vectors, self.vectors.shape[1:], eps=1e-12)
        is_jittered = self.training and speaker.is_floating_point()
        return vectors + _JITTER * torch.randn_like(vectors) if is_jittered else vectors
