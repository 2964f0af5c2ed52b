"""A prepared corpus: what there is to train on, and where its features are."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from dataset.batching import Example
from dataset.cache.hashing import hash_of_part, whole_file
from dataset.cache.store import FeatureStore
from dataset.recordings import Recording, Split, name_with_span
from util.audio.features import FrameClock
from util.audio.spectrum import Spectrum
from util.seeds import derive_seed


@dataclass(frozen=True)
class Item:
    """A training item: `frames` mel frames from `start` on, of the features stored under `audio_hash`."""

    recording: Recording
    audio_hash: str
    speaker: int
    start: int
    frames: int
    cut_from: tuple[Recording, str] | None = None  # the whole recording and its hash, if this is trimmed or sliced

    @property
    def whole(self) -> tuple[Recording, str]:
        """The recording as its corpus lists it, with its hash."""
        return self.cut_from or (self.recording, self.audio_hash)

    @property
    def as_slice(self) -> tuple[Recording, str] | None:
        """The item as a manifest's segment with its hash, or None unless it is one of several slices of a recording."""
        whole, audio_hash = self.whole
        return (
            None if (span := self.recording.span) is None or span == whole.span else slice_of(whole, audio_hash, span)
        )


def slice_of(whole: Recording, audio_hash: str, span: tuple[float, float]) -> tuple[Recording, str]:
    """Return a slice of a recording with its hash. Its span is rounded to milliseconds, and it has no transcript."""
    span = round(span[0], 3), round(span[1], 3)
    part = replace(whole, name=name_with_span(whole.name, span), text=None, span=span)
    return part, hash_of_part(whole_file(audio_hash), span)


@dataclass(frozen=True)
class Corpus:
    """The items of each split, and the store that has their features."""

    speakers: tuple[str, ...]
    items: dict[Split, list[Item]]
    store: FeatureStore
    spectrum: Spectrum
    content_clock: FrameClock
    content_dim: int
    sources: list[Item]  # others' speech for validation to convert; their `speaker` means nothing
    valid_sets: dict[str, list[Item]] = field(default_factory=dict)  # by name, besides the validation split
    copies: dict[str, str] = field(default_factory=dict)  # the hash of each duplicate, with that of its original
    splice_seconds: float | None = None  # after which a training example goes on with another of its contents

    def example(self, item: Item, features: Iterable[str], seed: int) -> Example:
        arrays = self.store.read(item.audio_hash, features)
        return Example(item.recording.name, arrays, item.speaker, item.start, item.frames, seed, item.recording.text)

    def training_example(self, item: Item, features: Collection[str], seed: int) -> Example:
        """Read an example for training, with the recording's own speaker embedding if the store has one.

        The seed decides whether the content is the recording's own, a perturbed copy's or the live encoder's.
        """
        example = self.example(item, [*features, *({"speaker"} & {*self.store.names})], seed)
        contents = [name for name in self.store.names if name.startswith("content")]
        if "content" not in features or len(contents) == 1:
            return example
        name = contents[derive_seed(seed, "copy") % len(contents)]
        content = self.store.read(item.audio_hash, [name])[name]
        if self.splice_seconds is not None:
            content, size = np.array(content), max(1, round(self.splice_seconds / self.content_clock.period))
            for start in range(size, len(content), size):
                name = contents[derive_seed(seed, "copy", start) % len(contents)]
                # Two encoders may differ by a frame at the end.
                other = self.store.read(item.audio_hash, [name])[name][start : min(start + size, len(content))]
                content[start : start + len(other)] = other
        return replace(example, features={**example.features, "content": content})

    def hashes(self) -> dict[Recording, str]:
        """Return the recordings of all splits, with the hashes of their bytes."""
        return dict(item.whole for items in self.items.values() for item in items)

    def minutes(self, split: Split) -> float:
        return sum(item.frames for item in self.items[split]) * self.spectrum.clock.period / 60
