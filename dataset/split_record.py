"""Recording in checkpoints which split each recording was in, so that evaluation can trust its test set."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby
from operator import itemgetter

import numpy as np
import torch
from torch import Tensor

from dataset.cache.hashing import whole_file
from dataset.corpus import Corpus, Item, slice_of
from dataset.recordings import Recording, Split
from dataset.splits import SPLITS, group_key, split_key
from util.seeds import derive_seed

_SLICES = "slices"


@dataclass(frozen=True)
class SplitRecord:
    """Digests of each split's recordings: of their bytes, and of their speaker and words, which survive encoding."""

    marks: Mapping[Split, frozenset[int]]
    # The bounds in milliseconds of the slices of each recording that is in several splits, by its digest.
    slices: Mapping[int, tuple[tuple[int, int], ...]] = field(default_factory=dict)

    @classmethod
    def of(cls, corpus: Corpus, earlier: "SplitRecord | None") -> "SplitRecord":
        """Record a corpus's splits. What an `earlier` run of these weights trained or validated on stays on record."""
        marks, slices = {split: set[int]() for split in SPLITS}, defaultdict(list)
        n_splits = Counter(
            key for some in corpus.items.values() for key in {one.whole[1] for one in some if one.as_slice}
        )
        also_validated = [*corpus.sources, *chain.from_iterable(corpus.valid_sets.values())]
        for split in SPLITS:
            items = corpus.items[split] + (also_validated if split == "valid" else [])
            for item in items:
                if n_splits[item.whole[1]] < 2 or (part := item.as_slice) is None:
                    marks[split].update(_marks(*item.whole))
                    continue
                marks["train"].update(_marks(*item.whole))
                for name in {split, *(earlier.splits_of(*part) - {"test"} if earlier else ())}:
                    marks[name].update(_marks(*part))
                start, end = item.recording.span or (0, 0)
                slices[derive_seed("bytes", item.whole[1])].append((round(1000 * start), round(1000 * end)))
            hashes = {item.whole[1] for item in items if split == "train" or n_splits[item.whole[1]] < 2}
            marks[split].update(derive_seed("bytes", copy) for copy, used in corpus.copies.items() if used in hashes)
            if earlier is not None and split != "test":
                marks[split] |= earlier.marks[split]
        return cls(
            {split: frozenset(marks[split]) for split in SPLITS}, {key: tuple(sorted(slices[key])) for key in slices}
        )

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "SplitRecord":
        marks = {split: frozenset(tensors[split].tolist() if split in tensors else ()) for split in SPLITS}
        rows = tensors[_SLICES].tolist() if _SLICES in tensors and tensors[_SLICES].shape[1:] == (3,) else []
        return cls(
            marks, {key: tuple((start, end) for _, start, end in own) for key, own in groupby(rows, itemgetter(0))}
        )

    def tensors(self) -> dict[str, Tensor]:
        found: dict[str, Tensor] = {
            split: torch.from_numpy(np.sort(np.fromiter(marks, np.int64))) for split, marks in self.marks.items()
        }
        rows = [(key, *bounds) for key in sorted(self.slices) for bounds in self.slices[key]]
        return {**found, _SLICES: torch.tensor(rows, dtype=torch.int64)} if rows else found

    def splits_of(self, recording: Recording, audio_hash: str) -> set[Split]:
        """Return the splits that a recording was in, if any. Its bytes decide if they are known, and else its words."""
        of_file = [derive_seed("bytes", whole_file(audio_hash))] if recording.span else []
        for mark in _marks(recording, audio_hash) + of_file:
            if splits := {split for split in SPLITS if mark in self.marks[split]}:
                return splits
        return set()

    def slices_of(self, recording: Recording, audio_hash: str) -> list[tuple[Recording, str]]:
        """Return a recording's slices with their hashes, or nothing if it is all in one split."""
        bounds = self.slices.get(derive_seed("bytes", audio_hash), ()) if self.slices else ()
        return [slice_of(recording, audio_hash, (start / 1000, end / 1000)) for start, end in bounds]

    def has_bytes(self, audio_hash: str) -> bool:
        return any(derive_seed("bytes", audio_hash) in marks for marks in self.marks.values())

    def as_before(
        self, splits: Mapping[Recording, Split], hashes: Mapping[Recording, str], listed: Collection[Split]
    ) -> dict[Recording, Split]:
        """Return `splits` with each recorded recording back in its split, along with new ones of the same words.

        New files and transcripts can move a few. The splits that are `listed` stay as their lists say.
        """
        kept, moved = dict(splits), {}
        on_record = {recording: self.splits_of(recording, hashes[recording]) for recording in splits}
        for recording, split in splits.items():
            earlier = on_record[recording].difference(listed)
            if earlier and split not in {*on_record[recording], *listed}:
                kept[recording] = least_held_out(earlier)
                moved[group_key(recording, hashes[recording])] = kept[recording]
        for recording, split in splits.items() if moved else ():
            if not on_record[recording] and split not in listed:
                kept[recording] = moved.get(group_key(recording, hashes[recording]), split)
        return kept


@dataclass(frozen=True)
class Resumed:
    """The speakers and splits that a resumed run must keep, whatever has been added to its data."""

    speakers: Sequence[str]
    split_record: SplitRecord | None  # None where the user has asked for another split

    def agrees_with(self, corpus: Corpus) -> bool:
        """Tell whether the run has had just these speakers, and each of these recordings in the same split."""
        if self.split_record is None or tuple(self.speakers) != corpus.speakers:
            return False
        record, items = self.split_record, corpus.items

        def mark(item: Item) -> int:
            whole = derive_seed("bytes", item.whole[1])
            return derive_seed("bytes", part[1]) if whole in record.slices and (part := item.as_slice) else whole

        return all(mark(item) in record.marks[split] for split in items for item in items[split])


def least_held_out(splits: Collection[Split]) -> Split:
    """Choose the split for a recording that is on record in several. Having been trained on counts first."""
    return "train" if "train" in splits or not splits else "test" if "test" in splits else "valid"


def in_order(speakers: Collection[str], earlier: Sequence[str]) -> list[str]:
    """Sort the speakers, but keep first those of an `earlier` run, whose weights know their places."""
    return [name for name in earlier if name in speakers] + sorted(set(speakers).difference(earlier))


def _marks(recording: Recording, audio_hash: str) -> list[int]:
    words = split_key(recording.text, "")
    return [derive_seed("bytes", audio_hash), *([derive_seed("words", recording.speaker, words)] if words else [])]
