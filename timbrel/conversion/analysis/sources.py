"""A source or reference, from a file or an array. It is read in blocks on each pass, and never held whole."""

import math
import operator
import os
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from util.audio.core import LEVEL_WINDOW_SECONDS, Audio, choose_channel, mix_down, resampled_length
from util.audio.decoding import Track, UnreadableAudioError
from util.audio.features import FrameClock
from util.audio.reader import AudioReader, Span, sample_range
from util.audio.streams import BlockReader, stretches
from util.audio.vad import find_segments, has_sound
from util.errors import TimbrelError
from util.files import user_path
from util.log import log

Samples = tuple[Any, int]  # an array, (N,) or with channels on either axis, and its rate in Hz
AudioLike = str | os.PathLike[str] | Samples
Blocks = Callable[[], Generator[np.ndarray, None, None]]  # starts a pass over blocks (N, channels)

_LOWEST_RATE = 1000  # below it there is no speech, and a small file could stand for years
_MOST_CHANNELS = 64
_BLOCK = 65536
_LOUDEST = 1e12  # a floating-point file may be scaled anyhow, but its squares must stay finite
_UNUSED_CENTRE, _SAME, _FAINT = 1e-4, 0.9, 1e-5  # shares of power
_ARRAY = Path("the array")  # its name in messages


class DumpedFeatures(NamedTuple):
    """A source's features as EasyVC has dumped them."""

    content: np.ndarray  # (U, D)
    clock: FrameClock  # of the content's frames
    prosody: np.ndarray | None  # (T, 3)


@dataclass(frozen=True, eq=False)
class Source:
    """A recording whose length and levels are known from a first pass."""

    path: Path
    rate: int
    length: int  # in samples
    power: np.ndarray  # (W,) mean squares of its mono mix, in windows of LEVEL_WINDOW_SECONDS
    channel: int | None  # the one that is its mono mix; None takes the mean of all
    blocks: Blocks
    channels: int
    is_mono: bool  # whether its channels are all but the same
    track: Track | None = None  # of a file
    dumped: DumpedFeatures | None = None

    @classmethod
    def of(cls, given: AudioLike, track: int | None = None, span: Span = None) -> "Source":
        """Open an array, or the `span` in seconds of a file's sound `track`."""
        if isinstance(given, str | os.PathLike):
            return cls.of_file(user_path(given), span, track)
        if track is not None:
            raise TimbrelError("An array has no tracks.", "Leave out track.")
        channels, rate, scale = _parse_samples(given)

        def blocks() -> Generator[np.ndarray, None, None]:
            for start in range(0, len(channels), _BLOCK):
                yield channels[start : start + _BLOCK].astype(np.float32) * np.float32(scale)

        return cls.measured(_ARRAY, rate, blocks)

    @classmethod
    def of_file(cls, path: Path, span: Span = None, track: int | None = None) -> "Source":
        notices: dict[str, str] = {}

        def blocks() -> Generator[np.ndarray, None, None]:
            with closing(AudioReader(path, track)) as reader:
                yield from reader.blocks(*sample_range(span, reader.rate))
                notices.update(reader.track.notices(span or (0, math.inf)))

        with closing(AudioReader(path, track)) as reader:
            rate = reader.rate
        source = cls.measured(path, rate, blocks, reader.track)
        for notice in notices.values():
            log.warning(f"{path}: {notice}.")
        return source

    @classmethod
    def measured(cls, path: Path, rate: int, blocks: Blocks, track: Track | None = None) -> "Source":
        """Make the first pass over the `blocks`, which also refuses samples that are not finite."""
        if rate < _LOWEST_RATE:
            raise UnreadableAudioError(path, f"its rate of {rate} Hz is too low to hold speech")
        window, length, powers, left = _window(rate), 0, [], None
        for block in blocks():
            if not (np.abs(block) < _LOUDEST).all():
                raise UnreadableAudioError(path, "some samples are NaN or infinite; export it again", "non-finite")
            length += len(block)
            block = block if left is None else np.concatenate([left, block])
            whole, left = np.split(block, [len(block) // window * window])
            powers.append(_powers(whole, window))
        if left is None:
            raise UnreadableAudioError(path, "it holds no samples", "empty")
        if len(left):
            powers.append(_powers(left, len(left)))
        power = np.concatenate(powers)
        channel = _channel_with_voice(power, track.centre if track else None)
        own = power[:, -1 if channel is None else channel].copy()
        is_mono = bool((power[:, -1] >= _SAME * power[:, :-1].mean(axis=1) - _FAINT * power.max()).all())
        return cls(path, rate, length, own, channel, blocks, power.shape[1] - 1, is_mono, track)

    @property
    def seconds(self) -> float:
        return self.length / self.rate

    @property
    def centre(self) -> int | None:
        """The centre channel, which has the dialogue in surround sound."""
        return self.track.centre if self.track else None

    def length_at(self, rate: int) -> int:
        return resampled_length(self.length, self.rate, rate)

    def power_at(self, times: np.ndarray) -> np.ndarray:
        return self.power[np.minimum((times * self.rate / _window(self.rate)).astype(int), len(self.power) - 1)]

    def segments(self) -> Iterator[Audio]:
        """Cut the recording as preparation would: into segments of limited length, without its long pauses."""
        window, segments = _window(self.rate), find_segments(self.power) if has_sound(self.power).any() else []
        return self.read([(start * window, min(end * window, self.length)) for start, end in segments])

    def joined(self, spans: Sequence[tuple[int, int]], gap: int, as_mono: bool = True) -> "Source":
        """Join these spans of samples, which are in order and apart. `gap` silent samples follow each."""

        def blocks() -> Generator[np.ndarray, None, None]:
            with closing(self.blocks()) as own:
                reader = BlockReader(own)
                for (_, done), (start, end) in pairwise([(0, 0), *spans]):
                    reader.skip(start - done)
                    for block in reader.blocks(end - start):
                        yield mix_down(block, self.channel)[:, None] if as_mono else block
                    yield np.zeros((gap, 1 if as_mono else self.channels), np.float32)

        return self.measured(self.path, self.rate, blocks)

    def read(self, spans: Sequence[tuple[int, int]]) -> Iterator[Audio]:
        """Read these spans of samples as mono, in one pass. They must be in the order of their starts."""
        blocks = (mix_down(block, self.channel) for block in self.blocks())
        # Asking for one sample too many at the end shows a file that has grown.
        asked = [(start, end + (end == self.length)) for start, end in spans]
        for (start, end), samples in zip(spans, stretches(blocks, asked), strict=True):
            if len(samples) != end - start:
                raise UnreadableAudioError(self.path, "it changed while it was being read; try again")
            yield Audio(samples - samples.mean(), self.rate)


def is_samples(given: object) -> bool:
    """Whether this is one (array, rate), as opposed to a path or to several recordings."""
    return isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], int | float | np.number)


def fingerprint(given: AudioLike) -> object:
    """Return a value that changes when the audio does."""
    if not isinstance(given, str | os.PathLike):
        channels, rate, _ = _parse_samples(given)
        return zlib.crc32(channels.tobytes()), channels.shape, rate
    with suppress(OSError):
        status = os.stat(given)
        return os.path.abspath(given), status.st_size, status.st_mtime_ns
    return given


def _parse_samples(given: Any) -> tuple[np.ndarray, int, float]:
    """Check a user's (samples, rate). Return samples (N, channels), the rate, and the gain to a full scale of 1."""
    advice = "Give a path, or (samples, rate): floats or signed integers, shaped (N,) or (N, channels), and whole Hz."
    if not is_samples(given):
        raise TimbrelError(f"Cannot take a {type(given).__name__} as audio. {advice}")
    try:
        samples = np.asarray(given[0].detach().cpu() if hasattr(given[0], "detach") else given[0])
        rate = operator.index(given[1])
    except (TypeError, ValueError) as error:
        raise TimbrelError(f"Cannot take this as audio: {error}. {advice}") from error
    channels = samples[:, None] if samples.ndim == 1 else samples
    if channels.ndim == 2 and len(channels) < channels.shape[1]:
        channels = channels.T if len(channels) else channels
    is_pcm = samples.dtype.kind == "i" and samples.dtype.itemsize <= 4
    if channels.ndim != 2 or not 0 < channels.shape[1] <= _MOST_CHANNELS or not (is_pcm or samples.dtype.kind == "f"):
        raise TimbrelError(f"Cannot take an array of {samples.dtype}, shaped {samples.shape}, as audio. {advice}")
    return channels, rate, -1 / np.iinfo(samples.dtype).min if is_pcm else 1.0


def _channel_with_voice(power: np.ndarray, centre: int | None) -> int | None:
    """Choose the channel that stands for all, or None for their mean. `power` comes from `_powers`."""
    if centre is not None and power[:, centre].sum() > _UNUSED_CENTRE * power.sum(axis=0).max():
        return centre
    return choose_channel(power[:, :-1].mean(axis=0), power[:, -1].mean())


def _window(rate: int) -> int:
    return round(LEVEL_WINDOW_SECONDS * rate)


def _powers(block: np.ndarray, window: int) -> np.ndarray:
    """Measure the power (W, channels + 1) in each window of a block. The last column is of the channels' mean."""
    columns = np.concatenate([block.T, block.mean(axis=1)[None]])
    return columns.reshape(len(columns), len(block) // window, window).var(axis=2).T
