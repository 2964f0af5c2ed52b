"""Putting the speaker into every frame."""

from typing import Literal

from torch import Tensor, nn

JoinKind = Literal["concat", "add"]


class SpeakerJoin(nn.Module):
    """Frames (B, T, width) and the direction of a speaker vector (B, speaker_dim) to (B, T, width).

    Concatenating and then projecting equals a sum of two projections, so the speaker's is made once an item.
    """

    def __init__(self, width: int, speaker_dim: int, kind: JoinKind = "concat") -> None:
        super().__init__()
        self.frames = nn.Linear(width, width, bias=False) if kind == "concat" else nn.Identity()
        self.speaker = nn.Linear(speaker_dim, width)

    def forward(self, frames: Tensor, speaker: Tensor) -> Tensor:
        direction = nn.functional.rms_norm(speaker, speaker.shape[1:])
        return self.frames(frames) + self.speaker(direction)[:, None]
