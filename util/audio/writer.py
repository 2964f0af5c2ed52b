"""Encoding audio a block at a time, in the format that the file's name says."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
import soundfile

from util.audio.core import PEAK_LIMIT, Audio
from util.audio.decoding import open_container
from util.errors import TimbrelError
from util.files import atomic_write

SYNTHETIC_COMMENT = "Synthetic speech, made by voice conversion with Timbrel."
LOWEST_RATE, HIGHEST_RATE = 8000, 192000
_BLOCK = 16384  # samples; libsndfile's Vorbis encoder keeps a whole block on the stack
_LOSSY_PEAK = 0.84  # -1.5 dBFS, since a lossy codec moves the peaks
_MOST_RIFF_SAMPLES = 2**31 - 2**12  # WAV and AIFF count their bytes in 32 bits
_MPEG_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
_AAC_BITS_PER_SAMPLE, _MOST_AAC_BIT_RATE = 4, 128_000


class UnwritableAudioError(TimbrelError):
    pass


@dataclass(frozen=True)
class OutputFormat:
    container: str  # by libsndfile's name, but for MP4, which FFmpeg writes
    codec: str = "PCM_16"
    rates: tuple[int, ...] = ()  # empty for any

    @property
    def peak(self) -> float:
        """The most that a sample should reach."""
        return PEAK_LIMIT if self.codec == "PCM_16" else _LOSSY_PEAK


OUTPUT_FORMATS = {
    ".wav": OutputFormat("WAV"),
    ".flac": OutputFormat("FLAC"),
    ".mp3": OutputFormat("MP3", "MPEG_LAYER_III", _MPEG_RATES),
    ".ogg": OutputFormat("OGG", "VORBIS"),
    ".opus": OutputFormat("OGG", "OPUS", (8000, 12000, 16000, 24000, 48000)),
    ".m4a": OutputFormat("MP4", "aac", (*_MPEG_RATES, 64000, 88200, 96000)),
    ".aiff": OutputFormat("AIFF"),
    ".aif": OutputFormat("AIFF"),
}


def output_format(path: Path) -> OutputFormat:
    if (found := OUTPUT_FORMATS.get(path.suffix.lower())) is None:
        raise TimbrelError(f"Cannot tell what to write to {path}. End its name with {', '.join(OUTPUT_FORMATS)}.")
    return found


def output_rate(path: Path, own: int, chosen: int | None = None) -> int:
    """The `chosen` rate, if the format has it; else the audio's `own`, or the next that the format has."""
    form = output_format(path)
    rates = form.rates
    if form.container == "FLAC" and chosen is not None and chosen >= 2**16 and chosen % 10:
        raise TimbrelError(f"{path.suffix} has no rate of {chosen} Hz. Choose a multiple of 10.")
    if not rates:
        return chosen or own
    if chosen is not None and chosen not in rates:
        raise TimbrelError(f"{path.suffix} has no rate of {chosen} Hz. Choose from: {', '.join(map(str, rates))}.")
    return chosen or min((rate for rate in rates if rate >= own), default=rates[-1])


def write_blocks(
    path: Path, blocks: Iterable[np.ndarray], rate: int, length: int, comment: str | None = None, replace: bool = True
) -> None:
    """Mono `blocks` (N,) of about `length` samples in all. Whatever fails, `path` is whole or as it was."""
    form = output_format(path)
    if form.container == "AIFF" and length > _MOST_RIFF_SAMPLES:
        raise TimbrelError(f"{path} would exceed the 4 GB that AIFF can hold. End its name with .flac or .wav.")
    if form.container == "WAV" and length > _MOST_RIFF_SAMPLES:
        form = OutputFormat("RF64")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path, replace=replace) as file:
            encode = _with_ffmpeg if form.container == "MP4" else _with_libsndfile
            encode(file, _small(blocks), form, rate, comment)
    except FileExistsError as error:
        if not path.is_file():  # a file stands where its folder should
            raise UnwritableAudioError(
                f"Cannot write {path}: {error.filename} is no folder. Choose another place."
            ) from error
        raise UnwritableAudioError(
            f"{path} exists: another command has written it meanwhile. Choose another output, or add --overwrite."
        ) from error
    except (OSError, soundfile.SoundFileError) as error:
        reason = getattr(error, "strerror", None) or getattr(error, "error_string", str(error)).rstrip(".")
        raise UnwritableAudioError(f"Cannot write {path}: {reason}. Make room, or choose another place.") from error


def is_tagged_synthetic(path: Path) -> bool:
    try:
        with open_container(path) as container:
            return any(SYNTHETIC_COMMENT in part.metadata.values() for part in (container, *container.streams))
    except (OSError, ValueError, av.FFmpegError):
        return False


def _small(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    for block in blocks:
        for start in range(0, len(block), _BLOCK):
            yield np.ascontiguousarray(block[start : start + _BLOCK], np.float32)


def _with_libsndfile(
    file: BinaryIO, blocks: Iterable[np.ndarray], form: OutputFormat, rate: int, comment: str | None
) -> None:
    # By name: with a file object libsndfile calls back into Python, where a full disk or a Ctrl-C would be lost.
    name = file.name if os.name == "nt" else os.fsencode(file.name)
    with soundfile.SoundFile(name, "w", rate, 1, form.codec, format=form.container) as sound:
        if comment:
            sound.comment = comment
        for block in blocks:
            sound.write(block)
    # Nor does it report a failure of its last writes, so see that there is still room.
    end = file.seek(0, os.SEEK_END)
    file.write(bytes(_BLOCK))
    file.flush()
    file.truncate(end)


def _with_ffmpeg(
    file: BinaryIO, blocks: Iterable[np.ndarray], form: OutputFormat, rate: int, comment: str | None
) -> None:
    # The edit list, which hides the encoder's padding, counts in the movie's time scale.
    with av.open(file, "w", format="ipod", options={"movie_timescale": str(rate)}) as container:
        if comment:
            container.metadata["comment"] = comment
        stream = container.add_stream("aac", rate=rate, layout="mono")
        stream.bit_rate, written = min(_AAC_BITS_PER_SAMPLE * rate, _MOST_AAC_BIT_RATE), 0
        for block in blocks:
            frame = av.AudioFrame.from_ndarray(block[None], format="fltp", layout="mono")
            frame.sample_rate, frame.pts = rate, written
            container.mux(stream.encode(frame))
            written += len(block)
        container.mux(stream.encode(None))


def write_audio(path: Path, audio: Audio) -> None:
    """In the format that the name's ending says."""
    rate = output_rate(path, audio.rate)
    write_blocks(path, [audio.at_rate(rate)], rate, audio.length_at(rate))
