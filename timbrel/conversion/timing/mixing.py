"""Putting converted stretches back into their recording, and a backing track under it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from timbrel.conversion.analysis.routing import Routing
from timbrel.conversion.analysis.sources import Source
from util.audio.streams import BlockReader, resampled

_BLOCK = 65536
_FADE_SECONDS = 0.015  # inside each end of a stretch, so that nothing outside it changes


@dataclass(frozen=True)
class Part:
    """The conversion of one label's stretches, which were joined for it."""

    samples: BlockReader
    presence: Callable[[np.ndarray], np.ndarray] | None  # from its own times to its share; None is all
    replaces_background: bool = False  # in the channels that have no voice, too


@dataclass(frozen=True)
class Stretch:
    """Samples `start` to `end` of the output, which are those of its label's part from `offset` on."""

    start: int
    end: int
    label: str
    offset: int


def overlaid(
    source: Source, rate: int, stretches: Sequence[Stretch], part_of: Callable[[str], Part], routing: Routing | None
) -> Iterator[np.ndarray]:
    """Blocks (N, channels) of the source at `rate`, with each stretch replaced. A part is asked for when it is due."""
    original, length = (
        BlockReader(resampled(source.blocks(), source.rate, rate, source.channels)),
        source.length_at(rate),
    )
    fade, last = _FADE_SECONDS * rate, {stretch.label: stretch for stretch in stretches}
    parts, taken, done = dict[str, Part](), dict[str, int](), 0
    for number, stretch in enumerate(stretches):
        yield from original.blocks(stretch.start - done)
        if stretch.label not in parts:
            parts[stretch.label] = part_of(stretch.label)
        part, count = parts[stretch.label], stretch.end - stretch.start
        part.samples.skip(stretch.offset - taken.get(stretch.label, 0))
        # Between two that touch, the original must not be heard: they fade through silence.
        is_open_before = stretch.start > (stretches[number - 1].end if number else 0)
        is_open_after = stretch.end < (stretches[number + 1].start if number + 1 < len(stretches) else length)
        for first in range(0, count, _BLOCK):
            places = np.arange(first, min(first + _BLOCK, count))
            rise, fall = (
                np.sin(np.pi / 2 * np.minimum((one + 0.5) / fade, 1)) ** 2 for one in (places, count - 1 - places)
            )
            present = 1.0 if part.presence is None else part.presence((stretch.offset + places) / rate)
            left = 1 - present * (rise if is_open_before else 1) * (fall if is_open_after else 1) * np.ones(len(places))
            voice = part.samples.take(len(places)) * present * rise * fall
            carries, holds = routing.at((stretch.start + places) / rate) if routing else (1, 1)
            holds = 1 if part.replaces_background else holds
            rest = original.take(len(places)) * (1 - (1 - left[:, None]) * holds)
            yield (rest + voice[:, None] * carries).astype(np.float32)
        done, taken[stretch.label] = stretch.end, stretch.offset + count
        if stretch is last[stretch.label]:
            del parts[stretch.label]
    yield from original.blocks(length - done)


def accompanied(blocks: Iterable[np.ndarray], backing: Source, rate: int, length: int) -> Iterator[np.ndarray]:
    """The sum (N, channels) of both, from their common start for `length` samples. Mono goes to every channel."""
    voice, under = BlockReader(blocks), BlockReader(resampled(backing.blocks(), backing.rate, rate, backing.channels))
    for first in range(0, length, _BLOCK):
        count = min(_BLOCK, length - first)
        yield voice.take(count).reshape(count, -1) + under.take(count)
