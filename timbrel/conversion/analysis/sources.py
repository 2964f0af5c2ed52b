"""Audio to convert or to imitate, from a file or an array, which can be gone through again and again in blocks."""

import math
import operator
import os
import zlib
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from util.audio.core import LEVEL_WINDOW_SECONDS, Audio, choose_channel, mix_down, resampled_length
from util.audio.decoding import Track, UnreadableAudioError
from util.audio.reader import AudioReader, Span, sample_range
from util.audio.streams import BlockReader, stretches
from util.audio.vad import find_segments, has_sound
from util.errors import TimbrelError
from util.log import log

Samples = tuple[Any, int]  # an array, (N,) or with channels on either axis, and its rate in Hz
AudioLike = str | os.PathLike[str] | Samples
Blocks = Callable[[], Generator[np.ndarray, None, None]]  # each (N, channels)

_LOWEST_RATE = 1000  # below it there is no speech, and a small file could stand for years
_MOST_CHANNELS = 64
_BLOCK = 65536
_LOUDEST = 1e12  # a floating-point file may be scaled anyhow, but its squares must stay finite
_UNUSED_CENTRE, _SAME, _FAINT = 1e-4, 0.9, 1e-5  # shares of power
_ARRAY = Path("the array")  # its name in messages


@dataclass(frozen=True, eq=False)
class Source:
    path: Path
    rate: int
    length: int  # samples
    power: np.ndarray  # (W,) mean squares of windows of `window` samples
    channel: int | None
    blocks: Blocks
    channels: int
    is_mono: bool  # in that its channels are all but the same
    track: Track | None = None  # of a file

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
    def of_any(cls, given: AudioLike) -> "Source":
        return cls.of_file(Path(given)) if isinstance(given, str | os.PathLike) else cls.of_samples(given)

    @classmethod
    def of_samples(cls, given: Samples) -> "Source":
        channels, rate, scale = _checked(given)

        def blocks() -> Generator[np.ndarray, None, None]:
            for start in range(0, len(channels), _BLOCK):
                yield channels[start : start + _BLOCK].astype(np.float32) * np.float32(scale)

        return cls.measured(_ARRAY, rate, blocks)

    @classmethod
    def measured(cls, path: Path, rate: int, blocks: Blocks, track: Track | None = None) -> "Source":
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
        """In surround sound, the channel of the dialogue."""
        return self.track.centre if self.track else None

    def length_at(self, rate: int) -> int:
        return resampled_length(self.length, self.rate, rate)

    def power_at(self, times: np.ndarray) -> np.ndarray:
        return self.power[np.minimum((times * self.rate / _window(self.rate)).astype(int), len(self.power) - 1)]

    def segments(self) -> Iterator[Audio]:
        """As preparation would cut it: without long pauses, and none long."""
        window, segments = _window(self.rate), find_segments(self.power) if has_sound(self.power).any() else []
        return self.read([(start * window, min(end * window, self.length)) for start, end in segments])

    def joined(self, spans: Sequence[tuple[int, int]], gap: int) -> "Source":
        """These stretches of samples, in order and apart, each followed by `gap` samples of silence."""

        def blocks() -> Generator[np.ndarray, None, None]:
            with closing(self.blocks()) as own:
                reader = BlockReader(own)
                for (_, done), (start, end) in pairwise([(0, 0), *spans]):
                    reader.skip(start - done)
                    yield from (mix_down(block, self.channel)[:, None] for block in reader.blocks(end - start))
                    yield np.zeros((gap, 1), np.float32)

        return self.measured(self.path, self.rate, blocks)

    def read(self, spans: Sequence[tuple[int, int]]) -> Iterator[Audio]:
        """Stretches, in samples and in the order of their starts, for the cost of one pass."""
        blocks = (mix_down(block, self.channel) for block in self.blocks())
        # Asking for one sample too many at the end shows a file that has grown.
        asked = [(start, end + (end == self.length)) for start, end in spans]
        for (start, end), samples in zip(spans, stretches(blocks, asked), strict=True):
            if len(samples) != end - start:
                raise UnreadableAudioError(self.path, "it changed while it was being read; run the command again")
            yield Audio(samples - samples.mean(), self.rate)


def is_samples(given: object) -> bool:
    """Whether this is one (array, rate), as opposed to a path or to several recordings."""
    return isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], int | float | np.number)


def fingerprint(given: AudioLike) -> object:
    """It changes when the audio does."""
    if not isinstance(given, str | os.PathLike):
        channels, rate, _ = _checked(given)
        return zlib.crc32(channels.tobytes()), channels.shape, rate
    with suppress(OSError):
        status = os.stat(given)
        return os.path.abspath(given), status.st_size, status.st_mtime_ns
    return given


def _checked(given: Any) -> tuple[np.ndarray, int, float]:
    """Samples (N, channels), their rate, and the factor that brings full scale to 1."""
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
    """None for the mean of the channels. `power` is what `_powers` gave."""
    if centre is not None and power[:, centre].sum() > _UNUSED_CENTRE * power.sum(axis=0).max():
        return centre
    return choose_channel(power[:, :-1].mean(axis=0), power[:, -1].mean())


def _window(rate: int) -> int:
    return round(LEVEL_WINDOW_SECONDS * rate)


def _powers(block: np.ndarray, window: int) -> np.ndarray:
    """(W, channels + 1) of whole windows (W * window, channels), with the mean of the channels last."""
    columns = np.concatenate([block.T, block.mean(axis=1)[None]])
    return columns.reshape(len(columns), len(block) // window, window).var(axis=2).T
