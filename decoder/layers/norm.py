"""Normalisation that tells a layer who is speaking."""

from torch import Tensor, nn


class SpeakerNorm(nn.Module):
    """Normalises each frame of (B, T, width), then scales and shifts it by the speaker (B, speaker_dim)."""

    def __init__(self, width: int, speaker_dim: int) -> None:
        super().__init__()
        self.project = nn.Linear(speaker_dim, 2 * width)

    def forward(self, frames: Tensor, speaker: Tensor) -> Tensor:
        scale, shift = self.project(speaker)[:, None].chunk(2, dim=2)
        return shift.addcmul(nn.functional.layer_norm(frames, frames.shape[-1:]), 1 + scale)
