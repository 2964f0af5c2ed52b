"""The batch of features that a trainer is given."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields

import torch
from torch import Tensor

from util.seeds import derive_seed


def _absent() -> Tensor:
    return torch.empty(0)


@dataclass(frozen=True, eq=False)
class Batch:
    """B items, padded to T mel frames. Time is always the second axis.

    Masks are True where there is data. Padding may hold anything, and must reach no result.
    Fields of a feature that the trainer did not ask for are empty.
    """

    names: tuple[str, ...]  # the recordings
    lengths: tuple[int, ...]  # in frames; on the host, so reading them never waits for a GPU
    seeds: tuple[int, ...]  # one an item, from its place in the run
    mask: Tensor  # (B, T, 1)
    speaker: Tensor  # (B,) indices into the speaker list; or embeddings (B, dim): an encoder's, or a blend
    # Feature "content", at the encoder's own rate:
    content: Tensor = field(default_factory=_absent)  # (B, U, D)
    content_mask: Tensor = field(default_factory=_absent)  # (B, U, 1)
    content_position: Tensor = field(default_factory=_absent)  # (B, T) fractional index into U at each frame's time
    # Feature "prosody":
    pitch: Tensor = field(default_factory=_absent)  # (B, T) Hz, interpolated through unvoiced frames
    voiced: Tensor = field(default_factory=_absent)  # (B, T) 1 or 0
    energy: Tensor = field(default_factory=_absent)  # (B, T) ln RMS
    sung: Tensor = field(default_factory=_absent)  # (B, T) True in sung phrases; empty unless a song is converted
    # Features "mel" and "wave":
    mel: Tensor = field(default_factory=_absent)  # (B, T, n_mels) ln magnitude
    wave: Tensor = field(default_factory=_absent)  # (B, T * hop_length)
    texts: tuple[str | None, ...] = ()  # None for an item without a transcript, or cropped

    def to(self, device: torch.device) -> "Batch":
        return self._map(lambda tensor: tensor.to(device, non_blocking=True))

    def pin_memory(self) -> "Batch":
        return self._map(Tensor.pin_memory)

    def noise(self, channels: int, purpose: str) -> Tensor:
        """Return standard normal noise (B, T, channels). An item's noise depends on its seed and `purpose` alone."""
        noise = torch.zeros(len(self.lengths), self.mask.size(1), channels, device=self.mask.device)
        generator = torch.Generator(self.mask.device)
        for row, length, seed in zip(noise, self.lengths, self.seeds, strict=True):
            row[:length].normal_(generator=generator.manual_seed(derive_seed(seed, purpose)))
        return noise

    def uniform(self, purpose: str) -> Tensor:
        """Return a number in [0, 1) for each item, (B,). It depends on the item's seed and `purpose` alone."""
        resolution = 2**24  # of float32
        draws = [derive_seed(seed, purpose) % resolution / resolution for seed in self.seeds]
        return torch.tensor(draws).to(self.mask.device, non_blocking=True)

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        values = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        values.update({name: change(value) for name, value in values.items() if isinstance(value, Tensor)})
        return Batch(**values)
