"""Which items are validated, and to which speaker each is converted."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import zip_longest

from dataset.batching import collate
from dataset.corpus import Corpus, Item
from model.voice import Voice
from util.batch import Batch

_OPENING_SECONDS, _BRIEF_SECONDS = 8.0, 1.0


def validation_items(corpus: Corpus, most: int) -> list[Item]:
    """Choose at most `most` items of the validation split, or of the training split if there is none."""
    return fixed_choice(corpus.items["valid"] or corpus.items["train"], most)


def fixed_choice(items: Sequence[Item], most: int) -> list[Item]:
    """Choose at most `most` items by their hashes, so that the seed does not matter and the speakers are mixed."""
    return sorted(items, key=lambda item: (item.audio_hash, item.start))[:most]


def speakers_in_turn(items: Sequence[Item]) -> list[Item]:
    """Order the items so that every speaker has one before any has a second."""
    by_speaker = defaultdict(list)
    for item in sorted(items, key=lambda item: item.speaker):
        by_speaker[item.speaker].append(item)
    return [item for turn in zip_longest(*by_speaker.values()) for item in turn if item]


def validation_conversions(corpus: Corpus, items: Sequence[Item]) -> list[tuple[Item, int]]:
    """Pair each item with another speaker's index as its target. A single speaker gets others' speech instead."""
    speakers = len(corpus.speakers)
    if speakers == 1:
        return [(source, 0) for source in corpus.sources]
    return [
        (item, (item.speaker + 1 + number // speakers % (speakers - 1)) % speakers)
        for number, item in enumerate(speakers_in_turn(items))
    ]


def samples_briefly(voice: Voice) -> bool:
    """Whether sampling is so slow on this device that validation synthesises only a few seconds."""
    return voice.trainer.samples_slowly and voice.device.type == "cpu"


def opening(corpus: Corpus, item: Item, voice: Voice) -> Item:
    """Cut an item to the length that a preview shows."""
    seconds = _BRIEF_SECONDS if samples_briefly(voice) else _OPENING_SECONDS
    return replace(item, frames=min(item.frames, round(seconds / corpus.spectrum.clock.period)))


def batch_of(corpus: Corpus, item: Item, features: Iterable[str] = ("content", "prosody", "mel", "wave")) -> Batch:
    """Make a batch of one item, whose noise is the same in every validation."""
    return collate([corpus.example(item, features, seed=0)], corpus.spectrum, corpus.content_clock)
