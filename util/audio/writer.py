"""Encoding audio a block at a time, in the format that the file's name says."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
import soundfile

from util.audio.channels import (
    USUAL_LAYOUTS,
    Speakers,
    layout_of,
    mixing_matrix,
    nearest_layout,
    usual_speakers,
)
from util.audio.core import PEAK_LIMIT, Audio
from util.audio.decoding import Track, open_container
from util.audio.remux.metadata import NOTHING, Keep, file_tags
from util.audio.remux.muxing import Sound, write_sound, write_video
from util.audio.remux.selection import select
from util.audio.streams import limited
from util.errors import TimbrelError
from util.files import atomic_write

SYNTHETIC_COMMENT = "Synthetic speech, made by voice conversion with Timbrel."
LOWEST_RATE, HIGHEST_RATE = 8000, 192000
_BLOCK = 16384  # samples; libsndfile's Vorbis encoder keeps a whole block on the stack
_LOSSY_PEAK = 0.84  # -1.5 dBFS, since a lossy codec moves the peaks
_MOST_RIFF_BYTES = 2**32 - 2**13  # WAV and AIFF count them in 32 bits
_MPEG_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)
_AAC_RATES = (*_MPEG_RATES, 64000, 88200, 96000)
# Players do not agree on the channels of AAC's other layouts.
_AAC_LAYOUTS = ("mono", "stereo", "2.1", "3.0", "3.0(back)", "4.0", "quad", "5.0", "5.1", "7.1")
DEPTHS = {16: "PCM_16", 24: "PCM_24", 32: "FLOAT"}
_LIBSNDFILE_TAGS = ("title", "artist", "album", "date", "genre", "copyright", "comment")


class UnwritableAudioError(TimbrelError):
    pass


@dataclass(frozen=True)
class OutputFormat:
    container: str  # by libsndfile's name, or by FFmpeg's, which is in lower case
    codec: str = "PCM_16"
    rates: tuple[int, ...] = ()  # empty for any
    layouts: tuple[str, ...] = ()  # empty for any
    holds_video: bool = False
    sample_format: str | None = None  # for FFmpeg's encoder, if not its first

    @property
    def peak(self) -> float:
        """The highest level that a sample should reach in this format."""
        return PEAK_LIMIT if self.codec in (*DEPTHS.values(), "flac", "pcm_s16le") else _LOSSY_PEAK


OUTPUT_FORMATS = {
    ".wav": OutputFormat("WAV"),
    ".flac": OutputFormat("FLAC"),
    ".mp3": OutputFormat("MP3", "MPEG_LAYER_III", _MPEG_RATES, ("mono", "stereo")),
    ".ogg": OutputFormat("OGG", "VORBIS", layouts=USUAL_LAYOUTS),
    ".opus": OutputFormat("OGG", "OPUS", (8000, 12000, 16000, 24000, 48000), USUAL_LAYOUTS),
    ".m4a": OutputFormat("ipod", "aac", _AAC_RATES, _AAC_LAYOUTS),
    ".aiff": OutputFormat("AIFF"),
    ".aif": OutputFormat("AIFF"),
    ".mp4": OutputFormat("mp4", "aac", _AAC_RATES, _AAC_LAYOUTS, holds_video=True),
    ".mov": OutputFormat("mov", "aac", _AAC_RATES, _AAC_LAYOUTS, holds_video=True),
    ".mkv": OutputFormat("matroska", "flac", _AAC_RATES, holds_video=True),
    ".webm": OutputFormat("webm", "libopus", (48000,), USUAL_LAYOUTS, holds_video=True),
    ".avi": OutputFormat("avi", "pcm_s16le", holds_video=True),
}


def output_format(path: Path, bits: int | None = None) -> OutputFormat:
    if (found := OUTPUT_FORMATS.get(path.suffix.lower())) is None:
        raise TimbrelError(f"Cannot tell what to write to {path}. End its name with {', '.join(OUTPUT_FORMATS)}.")
    if bits is None:
        return found
    if bits not in DEPTHS or found.codec != "PCM_16" or (bits == 32 and found.container != "WAV"):
        raise TimbrelError(
            f"{path.suffix} has no {bits!r} bits. WAV takes 16, 24 or 32 (floats), and FLAC and AIFF 16 or 24."
        )
    return replace(found, codec=DEPTHS[bits])


def output_rate(path: Path, own: int, chosen: int | None = None) -> int:
    """Return the `chosen` rate, which the format must have; or else the audio's `own`, or the next that it has."""
    form = output_format(path)
    rates = form.rates
    if form.container == "FLAC" and chosen is not None and chosen >= 2**16 and chosen % 10:
        raise TimbrelError(f"{path.suffix} has no rate of {chosen} Hz. Choose a multiple of 10.")
    if not rates:
        return chosen or own
    if chosen is not None and chosen not in rates:
        raise TimbrelError(f"{path.suffix} has no rate of {chosen} Hz. Choose from: {', '.join(map(str, rates))}.")
    return chosen or min((rate for rate in rates if rate >= own), default=rates[-1])


def check_video(path: Path, track: Track, keep: Keep) -> None:
    """Refuse a video whose streams the format of `path` cannot hold, and name the formats that can."""
    if refused := select(track, output_format(path).container, keep).refused:
        videos = {suffix: form.container for suffix, form in OUTPUT_FORMATS.items() if form.holds_video}
        able = [suffix for suffix, muxer in videos.items() if not select(track, muxer, keep).refused]
        fix = f"Choose {' or '.join(able)}." if able else "Export it again as MP4, or write only the sound, as .wav."
        raise UnwritableAudioError(f"{path.suffix} cannot hold the {' or the '.join(refused)} of {track.path}. {fix}")


def write_blocks(
    path: Path,
    blocks: Iterable[np.ndarray],
    rate: int,
    length: int,
    comment: str | None = None,
    replace: bool = True,
    channels: int = 1,
    bits: int | None = None,
    like: Track | None = None,
    keep: Keep = NOTHING,
) -> None:
    """Write `blocks` (N,) or (N, channels) of about `length` samples in all. A failure leaves `path` as it was.

    `like` is the source's track, whose channel layout the output takes. A video also gets its picture and subtitles.
    """
    form = output_format(path, bits)
    is_large = length * channels * (bits or 16) // 8 > _MOST_RIFF_BYTES
    if form.container == "AIFF" and is_large:
        raise TimbrelError(f"{path} would exceed the 4 GB that AIFF can hold. End its name with .flac or .wav.")
    if form.container == "WAV" and is_large:
        form = OutputFormat("RF64", form.codec)
    if not (speakers := like.speakers if like and like.channels == channels else usual_speakers(channels)):
        raise UnwritableAudioError(f"{path} cannot hold {channels} channels. Mix the source down first.")
    tags = {**(_tags_of(like) if like and keep.metadata else {}), **({"comment": comment} if comment else {})}
    if len(tags) > 1 and form.container in ("MP3", "FLAC"):  # libsndfile knows few tags, and garbles those of MP3
        form = _with_ffmpeg(form)
    form, layout = _with_layout(form, speakers)
    small = _in_small_blocks(blocks, channels)
    if channels > 2 or layout != USUAL_LAYOUTS[channels - 1]:
        matrix = mixing_matrix(speakers, layout, form.container)
        small, channels = (block @ matrix for block in small), matrix.shape[1]
        if matrix.sum(axis=0).max() > 1:  # turning a whole downmix down instead would make the dialogue faint
            small = filter(len, limited(small, rate, form.peak))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path, replace=replace) as file:
            sound = Sound(small, form.codec, rate, layout, form.sample_format)
            if like and form.holds_video:
                write_video(file, form.container, sound, tags, like, keep)
            elif form.container.islower():
                write_sound(file, form.container, sound, tags)
            else:
                _with_libsndfile(file, small, form, rate, channels, tags)
    except FileExistsError as error:
        if not path.is_file():  # a file stands where its folder should
            raise UnwritableAudioError(
                f"Cannot write {path}: {error.filename} is no folder. Choose another place."
            ) from error
        raise UnwritableAudioError(
            f"{path} exists: another command has written it meanwhile.",
            "Choose another output, or add --overwrite.",
            key="overwrite",
        ) from error
    except (OSError, soundfile.SoundFileError, av.FFmpegError) as error:
        if isinstance(error, av.FFmpegError) and not isinstance(error, OSError):
            raise UnwritableAudioError(
                f"Cannot write {path}: FFmpeg refuses a stream ({error.strerror}). Choose another format."
            ) from error
        reason = getattr(error, "strerror", None) or getattr(error, "error_string", str(error)).rstrip(".")
        raise UnwritableAudioError(f"Cannot write {path}: {reason}. Make room, or choose another place.") from error


def is_tagged_synthetic(path: Path) -> bool:
    try:
        with open_container(path) as container:
            return any(SYNTHETIC_COMMENT in part.metadata.values() for part in (container, *container.streams))
    except (OSError, ValueError, av.FFmpegError):
        return False


def _tags_of(track: Track) -> dict[str, str]:
    with open_container(track.path) as container:
        return file_tags(container)


def _with_layout(form: OutputFormat, speakers: Speakers) -> tuple[OutputFormat, str]:
    """Return the format in which these channels can be written, and the layout that they get."""
    own = layout_of(speakers)
    if own in ("mono", "stereo"):
        return form, own
    if form.container.upper() == "FLAC" and len(speakers) > len(USUAL_LAYOUTS):
        own = USUAL_LAYOUTS[-1]
    if form.container in ("WAV", "RF64", "AIFF", "FLAC"):  # libsndfile would not record the layout
        return _with_ffmpeg(form), own
    nearest = nearest_layout(speakers, form.layouts or [own])
    if form.container == "matroska" and len(speakers) > len(USUAL_LAYOUTS):
        return replace(form, codec="wavpack"), own
    if av.AudioLayout(nearest).nb_channels != len(speakers) or nearest == "stereo":
        if form.container == "mov":
            return replace(form, codec="pcm_s16le"), own
        if form.container == "mp4" and own == "6.1":
            return replace(form, codec="flac"), own
    return form, nearest


def _with_ffmpeg(form: OutputFormat) -> OutputFormat:
    """Translate one of libsndfile's formats to FFmpeg's names, so that FFmpeg writes it."""
    if form.container == "MP3":
        return replace(form, container="mp3", codec="libmp3lame")
    sample = {"PCM_16": "s16", "PCM_24": "s24", "FLOAT": "f32"}[form.codec]
    if form.container == "FLAC":
        return OutputFormat("flac", "flac", sample_format="s16" if sample == "s16" else "s32")
    muxer, order = ("aiff", "be") if form.container == "AIFF" else ("wav", "le")
    return OutputFormat(muxer, f"pcm_{sample}{order}")


def _in_small_blocks(blocks: Iterable[np.ndarray], channels: int) -> Iterator[np.ndarray]:
    for block in blocks:
        for start in range(0, len(block), _BLOCK):
            yield np.ascontiguousarray(block[start : start + _BLOCK], np.float32).reshape(-1, channels)


def _with_libsndfile(
    file: BinaryIO, blocks: Iterable[np.ndarray], form: OutputFormat, rate: int, channels: int, tags: Mapping[str, str]
) -> None:
    # By name: with a file object libsndfile calls back into Python, where a full disk or a Ctrl-C would be lost.
    name = file.name if os.name == "nt" else os.fsencode(file.name)
    with soundfile.SoundFile(name, "w", rate, channels, form.codec, format=form.container) as sound:
        for key in _LIBSNDFILE_TAGS:
            if key in tags:
                setattr(sound, key, tags[key])
        for block in blocks:
            sound.write(block)
    # Nor does it report a failure of its last writes, so see that there is still room.
    end = file.seek(0, os.SEEK_END)
    file.write(bytes(_BLOCK))
    file.flush()
    file.truncate(end)


def write_audio(path: Path, audio: Audio) -> None:
    """Write mono audio in the format that the path's suffix names."""
    rate = output_rate(path, audio.rate)
    write_blocks(path, [audio.at_rate(rate)], rate, audio.length_at(rate))
