"""What a model did with which recordings, kept in its checkpoints so that evaluation can trust its test set."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from dataset.corpus import Corpus
from dataset.recordings import Recording
from dataset.splits import SPLITS, Split, split_key
from util.seeds import derive_seed


@dataclass(frozen=True)
class Ledger:
    """Digests only. A recording is known by its bytes, and also by its speaker and words, which outlast re-encoding."""

    marks: Mapping[Split, frozenset[int]]

    @classmethod
    def of(cls, corpus: Corpus, earlier: "Ledger | None") -> "Ledger":
        """What an `earlier` run of these weights trained or validated on stays on record."""
        marks = {}
        for split in SPLITS:
            items = corpus.items[split] + (corpus.sources if split == "valid" else [])
            marks[split] = frozenset(mark for item in items for mark in _marks(item.recording, item.audio_hash))
            if earlier is not None and split != "test":
                marks[split] |= earlier.marks[split]
        return cls(marks)

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "Ledger":
        return cls({split: frozenset(tensors[split].tolist() if split in tensors else ()) for split in SPLITS})

    def tensors(self) -> dict[str, Tensor]:
        return {split: torch.tensor(sorted(marks), dtype=torch.int64) for split, marks in self.marks.items()}

    def splits_of(self, recording: Recording, audio_hash: str) -> set[Split]:
        """Empty for a recording that the run never had. The bytes decide wherever they are known."""
        for mark in _marks(recording, audio_hash):
            if splits := {split for split in SPLITS if mark in self.marks[split]}:
                return splits
        return set()


def _marks(recording: Recording, audio_hash: str) -> list[int]:
    words = split_key(recording.text, "")
    return [derive_seed("bytes", audio_hash), *([derive_seed("words", recording.speaker, words)] if words else [])]
