"""Statistics of the training set, which a model needs before it is built."""

import heapq
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from operator import attrgetter

import numpy as np

from dataset.batching import collate
from dataset.corpus import Corpus, Item
from util.audio.features import PITCH, VOICED
from util.audio.pitch import PitchRange
from util.batch import Batch
from util.errors import TimbrelError
from util.seeds import derive_seed

# The statistics have settled well before this many items, and start-up stays quick on a large corpus.
_MAX_ITEMS = 300
_ITEMS_OF_ALL_SPEAKERS, _LEAST_ITEMS_OF_A_SPEAKER = 15_000, 20
_FRAMES_OF_AN_ITEM, _FRAMES_OF_A_UNIT = 25, 100
_MIN_MEL_DEVIATION = 0.1  # a band that is empty in every recording must not divide by zero
_MIN_CONTENT_DEVIATION = 1e-3

_STRETCH_SECONDS = 3.0


def mel_statistics(corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the standard deviation (n_mels,) of each log-mel band."""
    mel = np.concatenate([_frames(corpus, item, "mel") for item in _sample(corpus.items["train"])])
    return mel.mean(axis=0, dtype=np.float64), np.maximum(mel.std(axis=0, dtype=np.float64), _MIN_MEL_DEVIATION)


def pitch_ranges(corpus: Corpus) -> list[PitchRange | None]:
    """Return each speaker's F0 range, or None for a speaker who has no voiced frame."""
    ranges = []
    for items in _samples_by_speaker(corpus):
        prosodies = (_frames(corpus, item, "prosody") for item in items)
        ranges.append(PitchRange.measure(prosody[prosody[:, VOICED] > 0, PITCH] for prosody in prosodies))
    return ranges


def speaker_vectors(corpus: Corpus) -> list[np.ndarray]:
    """Return each speaker's mean embedding (dim,), weighted by length. There are none without a speaker encoder."""
    if "speaker" not in corpus.store.names:
        return []
    means = []
    for items in _samples_by_speaker(corpus):
        vectors = [np.array(corpus.store.read(item.audio_hash, ["speaker"])["speaker"]) for item in items]
        means.append(np.average(vectors, axis=0, weights=[item.frames for item in items]))
    return means


def _content_frames(corpus: Corpus, items: Sequence[Item], most: int) -> np.ndarray:
    """Sample at most `most` content frames (N, D), spread evenly over the items."""
    chosen = sorted(items, key=lambda item: item.audio_hash)[: max(1, most // _FRAMES_OF_AN_ITEM)]
    total = sum(item.frames for item in chosen) * corpus.spectrum.clock.period / corpus.content_clock.period
    step = max(1.0, total / most)
    contents = (corpus.store.read(item.audio_hash, ["content"])["content"] for item in chosen)
    return np.concatenate([content[np.arange(0, len(content), step).astype(int)] for content in contents])[:most]


def content_statistics(corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the standard deviation (D,) of each content channel."""
    frames = _content_frames(corpus, corpus.items["train"], _FRAMES_OF_AN_ITEM * _MAX_ITEMS).astype(np.float32)
    return frames.mean(axis=0), np.maximum(frames.std(axis=0), _MIN_CONTENT_DEVIATION)


def content_units(corpus: Corpus, count: int) -> tuple[tuple[float, ...], ...]:
    """Return the centres (count, D) of k-means over the training set's content."""
    from sklearn.cluster import MiniBatchKMeans

    frames = _content_frames(corpus, corpus.items["train"], _FRAMES_OF_A_UNIT * count).astype(np.float32)
    if len(frames) < count:
        raise TimbrelError(f"Bad setting content_units: the training set has only {len(frames)} frames. Lower it.")
    centres = MiniBatchKMeans(count, n_init=1, random_state=0).fit(frames).cluster_centers_
    return tuple(map(tuple, centres.astype(float).round(4).tolist()))


def sample_of_items(corpus: Corpus, features: Collection[str]) -> Iterator[Batch]:
    """Yield some whole training items of every speaker, each as a batch, in an order that their audio decides."""
    items = (
        item
        for own in items_by_speaker(corpus)
        for item in _sample(list(dict.fromkeys(own)))[:_LEAST_ITEMS_OF_A_SPEAKER]
    )
    for item in sorted(items, key=attrgetter("audio_hash")):
        yield collate([corpus.example(item, features, seed=0)], corpus.spectrum, corpus.content_clock)


def items_by_speaker(corpus: Corpus) -> list[list[Item]]:
    by_speaker = defaultdict(list)
    for item in corpus.items["train"]:
        by_speaker[item.speaker].append(item)
    return [by_speaker[speaker] for speaker in range(len(corpus.speakers))]


def _samples_by_speaker(corpus: Corpus) -> list[list[Item]]:
    most = max(_LEAST_ITEMS_OF_A_SPEAKER, _ITEMS_OF_ALL_SPEAKERS // len(corpus.speakers))
    return [_sample(items)[:most] for items in items_by_speaker(corpus)]


def _sample(items: Sequence[Item]) -> list[Item]:
    return heapq.nsmallest(_MAX_ITEMS, items, key=attrgetter("audio_hash"))


def _frames(corpus: Corpus, item: Item, feature: str) -> np.ndarray:
    # A copy, since every open memory map holds a file descriptor.
    return np.array(corpus.store.read(item.audio_hash, [feature])[feature][item.start : item.start + item.frames])


def excerpts(corpus: Corpus, items: Sequence[Item], most: int, beside: Collection[str]) -> dict[str, np.ndarray]:
    """Join short excerpts into at most `most` content frames, with the features `beside` at their own frame rate."""
    content_clock, clock = corpus.content_clock, corpus.spectrum.clock
    parts: dict[str, list[np.ndarray]] = {name: [] for name in ("content", *beside)}
    taken = frames_taken = 0
    for item in sorted(items, key=lambda item: item.audio_hash):
        features = corpus.store.read(item.audio_hash, parts)
        count = min(len(features["content"]), round(_STRETCH_SECONDS / content_clock.period), most - taken)
        first = derive_seed(item.audio_hash, "excerpt") % (len(features["content"]) - count + 1)
        parts["content"].append(np.array(features["content"][first : first + count]))
        end = math.ceil((taken + count) * content_clock.period / clock.period)
        shift = round((first - taken) * content_clock.period / clock.period)
        for name in beside:
            parts[name].append(features[name][(np.arange(frames_taken, end) + shift).clip(0, len(features[name]) - 1)])
        taken, frames_taken = taken + count, end
        if taken == most:
            break
    return {name: np.concatenate(some) for name, some in parts.items()}
