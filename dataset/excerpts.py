"""Stretches of a speaker's recordings, joined as if they were one."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from dataset.corpus import Corpus, Item
from util.seeds import derive_seed

_STRETCH_SECONDS = 3.0


def excerpts(corpus: Corpus, items: Sequence[Item], most: int, beside: Collection[str]) -> dict[str, np.ndarray]:
    """At most `most` frames of "content", and the features `beside` it. Each keeps its own clock."""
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
