"""Recognising audio files and decoding them, whole or a block at a time."""

import math
import re
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from io import BufferedReader
from itertools import chain
from pathlib import Path
from stat import S_ISREG
from typing import BinaryIO

import numpy as np
import soundfile

from util.audio.core import Audio, choose_channel, mix_down
from util.errors import TimbrelError

_BLOCK = 65536  # samples
_UNKNOWN_LENGTH = 2**60  # libsndfile's word for it lies above this
# Lossy codecs land near the sample that is asked for, or decode it otherwise than on the way there.
_EXACT_SEEKING = ("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW")
# Playlist formats are left out: they would have FFmpeg open whatever they point at.
_CONTAINERS = "mov,matroska,asf,aac,amr,mp3,ogg,flac,wav,w64,aiff,caf,avi,mpeg,mpegts,flv,wv,ac3"

Span = tuple[float, float] | None  # seconds into a file, the end perhaps infinite; None for all of it

AUDIO_SUFFIXES = frozenset(
    {".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".aifc", ".caf", ".au", ".w64", ".sph"}
    | {".m4a", ".m4b", ".aac", ".wma", ".amr", ".3gp", ".webm", ".mka", ".wv", ".ac3", ".mp2"}
    | {".mp4", ".m4v", ".mkv", ".mov", ".avi", ".wmv", ".mpg", ".mpeg", ".mts", ".m2ts", ".ts", ".flv", ".ogv"}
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


class UnreadableAudioError(TimbrelError):
    def __init__(self, path: Path, reason: str, kind: str = "unreadable") -> None:
        super().__init__(f"Cannot use {path}: {reason}.")
        self.reason, self.kind = reason, kind


@contextmanager
def open_audio_file(path: Path) -> Iterator[BufferedReader]:
    try:
        if not S_ISREG(path.stat().st_mode):  # opening a pipe would wait for ever
            raise UnreadableAudioError(path, "it is not a file")
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise UnreadableAudioError(path, error.strerror or str(error)) from error


class _Forward(soundfile.SoundFile):
    """soundfile seeks after every read of a seekable file, which resets an MP3 decoder and makes it click."""

    def seekable(self) -> bool:
        return False


class AudioReader:
    """Stretches of one file. Asked for in their order, they cost one pass in all."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rate = 0
        self.stated_seconds: float | None = None  # as the header has it
        self._can_seek = False
        self._blocks = self._decode(0)
        if (first := next(self._blocks, None)) is None:
            raise UnreadableAudioError(path, "it holds no samples", "empty")
        self._start, self._block = first

    def blocks(self, start: int = 0, end: int | None = None) -> Iterator[np.ndarray]:
        """Samples (N, channels) as float32, from `start` up to `end` or the end of the file."""
        if start < self._start or (self._can_seek and start > self._start + 2 * _BLOCK):
            self._blocks.close()
            self._blocks, self._start, self._block = self._decode(start), start, self._block[:0]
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

    def _decode(self, wanted: int) -> Generator[tuple[int, np.ndarray], None, None]:
        """Blocks with the index of their first sample, from `wanted` or before it."""
        with open_audio_file(self.path) as file:
            if not file.peek(1):
                raise UnreadableAudioError(self.path, "the file is empty", "empty")
            reached = 0
            try:
                for start, block in self._with_libsndfile(file, wanted):
                    yield start, block
                    reached = start + len(block)
            except (soundfile.SoundFileError, ValueError):  # FFmpeg knows more formats, and bears more damage
                file.seek(0)
                yield from self._with_ffmpeg(file, reached)

    def _with_libsndfile(self, file: BinaryIO, wanted: int) -> Iterator[tuple[int, np.ndarray]]:
        with _Forward(file) as sound:
            self.rate, self._can_seek = sound.samplerate, sound.subtype.startswith(_EXACT_SEEKING)
            self.stated_seconds = sound.frames / sound.samplerate if sound.frames < _UNKNOWN_LENGTH else None
            if wanted >= sound.frames:
                return
            start = sound.seek(wanted) if wanted and self._can_seek else 0
            while len(block := sound.read(_BLOCK, dtype="float32", always_2d=True)):
                yield start, block
                start += len(block)

    def _with_ffmpeg(self, file: BinaryIO, first: int) -> Iterator[tuple[int, np.ndarray]]:
        """The first audio stream, from sample `first` on."""
        import av

        self._can_seek, start = False, 0
        try:
            with av.open(file, "r", options={"format_whitelist": _CONTAINERS}, metadata_errors="replace") as container:
                if not container.streams.audio:
                    raise UnreadableAudioError(self.path, "it has no sound track")
                self.stated_seconds = container.duration and container.duration / av.time_base
                to_float = av.AudioResampler(format="fltp", frame_size=_BLOCK)
                for decoded in chain(container.decode(container.streams.audio[0]), [None]):
                    for frame in to_float.resample(decoded):
                        self.rate, block = frame.sample_rate, frame.to_ndarray().T
                        if start + len(block) > first:
                            yield max(start, first), block[max(first - start, 0) :]
                        start += len(block)
        except (av.FFmpegError, ValueError, OSError) as error:
            raise UnreadableAudioError(
                self.path, "it is damaged, or not audio; export it again as WAV or FLAC"
            ) from error


class OpenFile:
    """Keeps the last reader, since the next stretch is mostly of the same file and further on."""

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
    """A file with the name of one counts whatever it holds, so that it is reported if it cannot be read."""
    if (suffix := path.suffix.lower()) in AUDIO_SUFFIXES:
        return True
    try:
        if suffix in _OTHER_SUFFIXES or not path.is_file():
            return False
        with path.open("rb") as file:
            return bool(_SIGNATURE.match(file.read(16)))
    except OSError:
        return False


def read_audio(path: Path, span: Span = None) -> Audio:
    """Decode a file of any common format, whatever its name, and mix it down to mono."""
    with closing(AudioReader(path)) as reader:
        blocks = list(reader.blocks(*sample_range(span, reader.rate)))
    if not blocks:
        raise UnreadableAudioError(path, "it ends before the part that is asked for", "empty")
    channels = np.concatenate(blocks)
    if not np.isfinite(channels).all():
        raise UnreadableAudioError(path, "some samples are NaN or infinite; export it again", "non-finite")
    channel = choose_channel(np.square(channels).mean(axis=0), np.square(channels.mean(axis=1)).mean())
    return Audio(mix_down(channels, channel), reader.rate)
