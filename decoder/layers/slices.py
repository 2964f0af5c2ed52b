"""Random slices of a batch's items, on which a costly network trains."""

from dataclasses import dataclass

import torch
from torch import Tensor

from decoder.layers.masking import masked, take_frames
from util.batch import Batch
from util.seeds import derive_seed


@dataclass(frozen=True)
class Slices:
    """A run of S frames from every item, whatever the padding. A shorter item's slice ends in masked frames."""

    index: Tensor  # (B, S) into the batch's frames
    mask: Tensor  # (B, S, 1)

    @classmethod
    def draw(cls, batch: Batch, frames: int) -> "Slices":
        starts = [
            derive_seed(seed, "slice") % (max(length - frames, 0) + 1)
            for seed, length in zip(batch.seeds, batch.lengths, strict=True)
        ]
        index = torch.tensor(starts)[:, None] + torch.arange(frames)
        lengths = torch.tensor(batch.lengths)[:, None]
        parts = index.minimum(lengths - 1), (index < lengths)[..., None]
        return cls(*(part.to(batch.mask.device, non_blocking=True) for part in parts))

    @staticmethod
    def count(batch: Batch, frames: int) -> int:
        """Count the valid frames in the slices that `draw` gives."""
        return sum(min(length, frames) for length in batch.lengths)

    def of(self, frames: Tensor) -> Tensor:
        """Cut the slices (B, S, C) out of `frames` (B, T, C), with zeros in masked frames."""
        return masked(take_frames(frames, self.index), self.mask)
