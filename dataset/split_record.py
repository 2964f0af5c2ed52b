"""What a model did with which recordings, kept in its checkpoints so that evaluation can trust its test set."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from dataset.corpus import Corpus, Selection
from dataset.recordings import Recording
from dataset.splits import SPLITS, Split, group_key, split_key
from util.seeds import derive_seed


@dataclass(frozen=True)
class SplitRecord:
    """Digests only. A recording is known by its bytes, and also by its speaker and words, which outlast re-encoding."""

    marks: Mapping[Split, frozenset[int]]

    @classmethod
    def of(cls, corpus: Corpus, earlier: "SplitRecord | None") -> "SplitRecord":
        """What an `earlier` run of these weights trained or validated on stays on record."""
        marks = {}
        also_validated = [*corpus.sources, *chain.from_iterable(corpus.valid_sets.values())]
        for split in SPLITS:
            items = corpus.items[split] + (also_validated if split == "valid" else [])
            marks[split] = frozenset(mark for item in items for mark in _marks(*item.whole))
            hashes = {item.whole[1] for item in items} if corpus.copies else set()
            marks[split] |= {
                derive_seed("bytes", copy) for copy, original in corpus.copies.items() if original in hashes
            }
            if earlier is not None and split != "test":
                marks[split] |= earlier.marks[split]
        return cls(marks)

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "SplitRecord":
        return cls({split: frozenset(tensors[split].tolist() if split in tensors else ()) for split in SPLITS})

    def tensors(self) -> dict[str, Tensor]:
        return {split: torch.from_numpy(np.sort(np.fromiter(marks, np.int64))) for split, marks in self.marks.items()}

    def splits_of(self, recording: Recording, audio_hash: str) -> set[Split]:
        """Empty for a recording that the run never had. The bytes decide wherever they are known."""
        for mark in _marks(recording, audio_hash):
            if splits := {split for split in SPLITS if mark in self.marks[split]}:
                return splits
        return set()

    def has_bytes(self, audio_hash: str) -> bool:
        return any(derive_seed("bytes", audio_hash) in marks for marks in self.marks.values())

    def as_before(
        self, splits: Mapping[Recording, Split], hashes: Mapping[Recording, str], listed: Collection[Split]
    ) -> dict[Recording, Split]:
        """`splits`, but with each recording on record back where it was, and any new one of its words beside it.

        New files and transcripts can move a few. The splits that are `listed` stay as their lists say.
        """
        kept, moved = dict(splits), {}
        on_record = {recording: self.splits_of(recording, hashes[recording]) for recording in splits}
        for recording, split in splits.items():
            earlier = on_record[recording].difference(listed)
            if earlier and split not in {*on_record[recording], *listed}:
                kept[recording] = min(earlier, key=("train", "test", "valid").index)
                moved[group_key(recording, hashes[recording])] = kept[recording]
        for recording, split in splits.items() if moved else ():
            if not on_record[recording] and split not in listed:
                kept[recording] = moved.get(group_key(recording, hashes[recording]), split)
        return kept


@dataclass(frozen=True)
class Resumed:
    """What a run that goes on must keep, whatever has been added to its data."""

    speakers: Collection[str]
    split_record: SplitRecord | None  # None where the user has asked for another split

    def agrees_with(self, selection: Selection) -> bool:
        """Whether the run has had just these speakers, and each of these recordings in the same split."""
        if self.split_record is None or set(self.speakers) != set(selection.speakers):
            return False
        marks, items = self.split_record.marks, selection.items
        return all(derive_seed("bytes", item.whole[1]) in marks[split] for split in items for item in items[split])


def _marks(recording: Recording, audio_hash: str) -> list[int]:
    words = split_key(recording.text, "")
    return [derive_seed("bytes", audio_hash), *([derive_seed("words", recording.speaker, words)] if words else [])]
