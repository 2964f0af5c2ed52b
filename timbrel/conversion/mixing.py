"""Putting converted stretches back into their recording, and mixing a backing track under it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from timbrel.conversion.analysis.routing import Routing
from timbrel.conversion.analysis.sources import Source
from util.audio.channels import usual_speakers
from util.audio.core import PEAK_LIMIT
from util.audio.streams import BlockReader, limited, resampled
from util.audio.writer import UnwritableAudioError

_BLOCK = 65536
_FADE_SECONDS = 0.015  # inside each end of a stretch, so that nothing outside it changes


@dataclass(frozen=True)
class Output:
    """Audio of `length` samples, which is computed as its blocks, (N,) or (N, channels), are read."""

    blocks: Iterator[np.ndarray]
    rate: int
    length: int
    channels: int


@dataclass(frozen=True)
class Part:
    """The conversion of one label's stretches, joined end to end."""

    samples: BlockReader
    presence: Callable[[np.ndarray], np.ndarray] | None  # its gain at its own times in seconds; None is always 1
    replaces_background: bool = False  # whether the channels without the voice are muted too
    music: BlockReader | None = None  # (N, channels): what is left of the source without its voice


@dataclass(frozen=True)
class Stretch:
    """Samples `start` to `end` of the output, which come from its label's part from sample `offset` on."""

    start: int
    end: int
    label: str
    offset: int


def overlaid(
    routing: Routing, stretches: Sequence[Stretch], part_of: Callable[[str], Part], rate: int, peak: float
) -> Output:
    """Replace the `stretches` of the source, which are in order. A label's part is made when it is first needed."""
    source, blocks = routing.source, _overlaid_blocks(routing, stretches, part_of, rate)
    # Loud music keeps its exact samples, unless resampling or a lossy codec would make it clip.
    is_exact = rate == source.rate and peak == PEAK_LIMIT
    return Output(blocks if is_exact else limited(blocks, rate, peak), rate, source.length_at(rate), source.channels)


def _overlaid_blocks(
    routing: Routing, stretches: Sequence[Stretch], part_of: Callable[[str], Part], rate: int
) -> Iterator[np.ndarray]:
    original, length = _reader(routing.source, rate), routing.source.length_at(rate)
    fade, last = _FADE_SECONDS * rate, {stretch.label: stretch for stretch in stretches}
    parts, taken, done = dict[str, Part](), dict[str, int](), 0
    for number, stretch in enumerate(stretches):
        yield from original.blocks(stretch.start - done)
        if stretch.label not in parts:
            parts[stretch.label] = part_of(stretch.label)
        part, count = parts[stretch.label], stretch.end - stretch.start
        for reader in filter(None, (part.samples, part.music)):
            reader.skip(stretch.offset - taken.get(stretch.label, 0))
        # Two stretches that touch fade through silence, so that the original is not heard between them.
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
            gains, muting = routing.at((stretch.start + places) / rate)
            muted = (1 - left[:, None]) * (1 if part.replaces_background else muting)
            rest = original.take(len(places)) * (1 - muted)
            if part.music is not None:
                rest += part.music.take(len(places)) * muted
            yield (rest + voice[:, None] * gains).astype(np.float32)
        done, taken[stretch.label] = stretch.end, stretch.offset + count
        if stretch is last[stretch.label]:
            del parts[stretch.label]
    yield from original.blocks(length - done)


def accompanied(output: Output, source: Source, backing: Source, peak: float) -> Output:
    """Add a backing track to the conversion of `source`, from their common start to the end of the longer.

    Among several channels, a mono voice goes to the centre and a mono backing track to the front pair.
    """
    if min(output.channels, backing.channels) > 1 and output.channels != backing.channels:
        raise UnwritableAudioError(
            f"{source.path} has {output.channels} channels, and {backing.path} {backing.channels}.",
            "Give both the same.",
        )
    rate, channels = output.rate, max(output.channels, backing.channels)
    length, track = max(output.length, backing.length_at(rate)), source.track
    speakers = track.speakers if track and track.channels == channels else usual_speakers(channels)
    voice_gains = _panning(speakers, ("FC",), ("FL", "FR")) if output.channels == 1 else np.float32(1)
    backing_gains = _panning(speakers, ("FL", "FR"), ("FC",)) if backing.channels == 1 else np.float32(1)

    def blocks() -> Iterator[np.ndarray]:
        voice, music = BlockReader(output.blocks), _reader(backing, rate)
        for first in range(0, length, _BLOCK):
            count = min(_BLOCK, length - first)
            yield voice.take(count).reshape(count, -1) * voice_gains + music.take(count) * backing_gains

    return Output(limited(blocks(), rate, peak), rate, length, channels)


def _panning(speakers: Sequence[str], *choices: Sequence[str]) -> np.ndarray:
    """Return gains (channels,) that send mono to the first of `choices` that the layout has, or else everywhere."""
    for choice in choices:
        if set(choice) <= set(speakers):
            return np.isin(speakers, choice).astype(np.float32)
    return np.ones(1, np.float32)


def _reader(source: Source, rate: int) -> BlockReader:
    return BlockReader(resampled(source.blocks(), source.rate, rate, source.channels))
