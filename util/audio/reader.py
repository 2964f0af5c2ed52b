"""Recognising audio files and decoding them, whole or a block at a time."""

import math
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from io import BufferedReader
from pathlib import Path
from stat import S_ISREG

import numpy as np

from util.audio.core import Audio, choose_channel, mix_down
from util.audio.decoding import BLOCK, Track, UnreadableAudioError
from util.log import log

_FAR_AHEAD = 16 * BLOCK  # samples; to skip fewer, decoding on is as quick as seeking

Span = tuple[float, float] | None  # seconds into a file, the end perhaps infinite; None for all of it

AUDIO_SUFFIXES = frozenset(
    {".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".aifc", ".caf", ".au", ".w64", ".sph"}
    | {".m4a", ".m4b", ".aac", ".wma", ".amr", ".3gp", ".webm", ".mka", ".wv", ".ac3", ".mp2"}
    | {".mp4", ".m4v", ".mkv", ".mov", ".avi", ".wmv", ".mpg", ".mpeg", ".mts", ".m2ts", ".ts", ".flv", ".ogv"}
    | {".ape", ".tta", ".tak", ".mpc", ".shn", ".spx", ".weba", ".eac3", ".dts", ".dsf", ".rf64", ".voc", ".oma"}
    | {".asf", ".3g2", ".mxf", ".vob"}
)
# A corpus may hold millions of these, which are not worth opening.
_OTHER_SUFFIXES = frozenset({".txt", ".lab", ".textgrid", ".json", ".csv", ".tsv", ".npy", ".pt", ".pth"})
_SIGNATURE = re.compile(
    rb"(RIFF|RIFX|RF64)....WAVE|fLaC|OggS|ID3[\x02-\x04]|FORM....AIF|caff|\x1a\x45\xdf\xa3"
    rb"|....ftyp(M4[AB]|mp4|isom|qt|3gp)|\xff[\xf1\xf2\xf3\xf9\xfa\xfb\xe2\xe3]",
    re.DOTALL,
)


def sample_range(span: Span, rate: int) -> tuple[int, int | None]:
    start, end = span or (0, math.inf)
    return round(start * rate), round(end * rate) if math.isfinite(end) else None


@contextmanager
def open_audio_file(path: Path) -> Iterator[BufferedReader]:
    try:
        if not S_ISREG(path.stat().st_mode):  # opening a pipe would wait for ever
            raise UnreadableAudioError(path, "it is not a file")
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise UnreadableAudioError(path, error.strerror or str(error)) from error


class AudioReader:
    """Reads stretches of one audio file. If they are asked for in their order, the file is decoded only once."""

    def __init__(self, path: Path, track: int | None = None) -> None:
        with open_audio_file(path) as file:
            if not file.peek(1):
                raise UnreadableAudioError(path, "the file is empty", "empty")
        self.path, self.track = path, Track(path, track)
        self._blocks = self.track.blocks()
        if (first := next(self._blocks, None)) is None:
            raise UnreadableAudioError(path, "it holds no samples", "empty")
        self._start, self._block = first
        self.rate = self.track.rate

    def blocks(self, start: int = 0, end: int | None = None) -> Iterator[np.ndarray]:
        """Yield float32 samples (N, channels) from sample `start` up to `end` or the end of the file."""
        if start < self._start or (self.track.can_seek and start > self._start + _FAR_AHEAD):
            self._blocks.close()
            self._blocks, self._start, self._block = self.track.blocks(start), start, self._block[:0]
        while True:
            part = self._block[max(start - self._start, 0) : None if end is None else max(end - self._start, 0)]
            if len(part):
                yield part
            if end is not None and end <= self._start + len(self._block):
                return
            if (following := next(self._blocks, None)) is None:
                return
            self._start, self._block = following

    def close(self) -> None:
        self._blocks.close()


class OpenFile:
    """Keeps the last reader open, since the next stretch is mostly further on in the same file."""

    def __init__(self) -> None:
        self._reader: AudioReader | None = None

    @contextmanager
    def reading(self, path: Path) -> Iterator[AudioReader]:
        if self._reader is not None and self._reader.path != path:
            self.close()
        self._reader = self._reader or AudioReader(path)
        try:
            yield self._reader
        except UnreadableAudioError:
            self.close()  # a decoder that has failed would seem to have reached the end
            raise

    def close(self) -> None:
        if self._reader is not None:
            self._reader.close()
        self._reader = None


def is_audio_file(path: Path) -> bool:
    """Tell whether a file is audio. One with an audio suffix always counts, so that it is reported if unreadable."""
    if (suffix := path.suffix.lower()) in AUDIO_SUFFIXES:
        return True
    try:
        if suffix in _OTHER_SUFFIXES or not path.is_file():
            return False
        with path.open("rb") as file:
            return bool(_SIGNATURE.match(file.read(16)))
    except OSError:
        return False


_warn_once = lru_cache(maxsize=1024)(log.warning)  # evaluation reads a file many times


def read_audio(path: Path, span: Span = None) -> Audio:
    """Decode a file of any common format, whatever its name, and mix it down to mono."""
    with closing(AudioReader(path)) as reader:
        blocks = list(reader.blocks(*sample_range(span, reader.rate)))
    for notice in reader.track.notices(span or (0, math.inf)).values():
        _warn_once(f"{path}: {notice}.")
    if not blocks:
        raise UnreadableAudioError(path, "it ends before the part that is asked for", "empty")
    channels = np.concatenate(blocks)
    if not np.isfinite(channels).all():
        raise UnreadableAudioError(path, "some samples are NaN or infinite; export it again", "non-finite")
    channel = choose_channel(np.square(channels).mean(axis=0), np.square(channels.mean(axis=1)).mean())
    return Audio(mix_down(channels, channel), reader.rate)
