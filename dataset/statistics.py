"""What a model needs to know about its training set."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from dataset.corpus import Corpus, Item
from util.extractor import PITCH, VOICED
from util.pitch import PitchRange

# The figures have settled well before this many items, and start-up stays quick on a large corpus.
_MAX_ITEMS = 300
_MIN_MEL_DEVIATION = 0.1  # a band that is empty in every recording must not divide by zero


def mel_statistics(corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
    """Mean and deviation (n_mels,) of each band."""
    mel = np.concatenate([_frames(corpus, item, "mel") for item in _sample(corpus.items["train"])])
    return mel.mean(axis=0, dtype=np.float64), np.maximum(mel.std(axis=0, dtype=np.float64), _MIN_MEL_DEVIATION)


def pitch_ranges(corpus: Corpus) -> list[PitchRange | None]:
    """One a speaker; None for a speaker with no voiced frame."""
    ranges = []
    for items in _sample_by_speaker(corpus):
        prosodies = (_frames(corpus, item, "prosody") for item in items)
        ranges.append(PitchRange.measure(prosody[prosody[:, VOICED] > 0, PITCH] for prosody in prosodies))
    return ranges


def speaker_vectors(corpus: Corpus) -> list[np.ndarray]:
    """The mean (dim,) of each speaker's recordings, by their lengths. Empty without a speaker encoder."""
    if "speaker" not in corpus.store.names:
        return []
    means = []
    for items in _sample_by_speaker(corpus):
        vectors = [np.array(corpus.store.read(item.audio_hash, ["speaker"])["speaker"]) for item in items]
        means.append(np.average(vectors, axis=0, weights=[item.frames for item in items]))
    return means


def _sample_by_speaker(corpus: Corpus) -> list[list[Item]]:
    by_speaker = defaultdict(list)
    for item in corpus.items["train"]:
        by_speaker[item.speaker].append(item)
    return [_sample(by_speaker[speaker]) for speaker in range(len(corpus.speakers))]


def _sample(items: Sequence[Item]) -> list[Item]:
    return sorted(items, key=lambda item: item.audio_hash)[:_MAX_ITEMS]


def _frames(corpus: Corpus, item: Item, feature: str) -> np.ndarray:
    # A copy, since every open memory map holds a file descriptor.
    return np.array(corpus.store.read(item.audio_hash, [feature])[feature][item.start : item.start + item.frames])
