"""Trimming a picture as its edit list says, so that the trimmed frames are not in the output at all."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import cast

import av
from av.codec.context import Flags, ThreadType
from av.container import InputContainer
from av.stream import Disposition
from av.video.frame import PictureType

from util.audio.decoding import UnreadableAudioError, demuxer_of, open_container
from util.audio.remux.bitstream import DisplayData
from util.audio.remux.edit_lists import Edit, edit_list, packets_around

_FINEST = {"qmin": "2", "qmax": "2", "g": "25"}
# For each codec, its encoder and settings at which the loss is hard to see.
_ENCODERS = {
    "h264": ("libx264", {"crf": "16", "preset": "veryfast", "a53cc": "0"}),
    "hevc": ("libx265", {"crf": "16", "preset": "veryfast", "x265-params": "log-level=error:open-gop=0"}),
    "vp9": ("libvpx-vp9", {"crf": "18", "cpu-used": "4", "row-mt": "1"}),
    "av1": ("libsvtav1", {"crf": "18", "preset": "10"}),
    "mpeg4": ("mpeg4", _FINEST),
    "mpeg2video": ("mpeg2video", _FINEST),
}
_COPIED_SETTINGS = ("width", "height", "pix_fmt", "color_range", "color_primaries", "color_trc", "colorspace")
_PROGRESSIVE = 1  # FFmpeg's field orders above this one are interlaced


@dataclass(frozen=True)
class Trim:
    """What an edit list leaves of a picture."""

    edits: list[Edit]
    seconds: float  # when the last frame ends
    needs_encoding: bool  # whether the frames that are shown depend on trimmed ones


def trim_of(path: Path, picture: av.VideoStream) -> Trim | None:
    """Return the trim of this picture of the file, or None if all of it is shown."""
    if demuxer_of(picture.container) != "mov":
        return None
    edits = edit_list(path, picture)
    # FFmpeg marks the trimmed frames, except in a fragmented file, where they only have times before zero.
    is_marked = any(entry.is_discard for entry in picture.index_entries)
    if not edits and is_marked:
        raise UnreadableAudioError(path, "its edit list cannot be read; export it again from a video editor")
    if not (is_marked or len(edits) > 1 or (edits and (picture.start_time or 0) < 0)):
        return None
    # Where frames are reordered, their numbering does not run on across a join.
    needs_encoding, end = len(edits) > 1 and picture.codec_context.has_b_frames, 0
    with open_container(path, is_edited=False) as unedited:
        for edit in edits:
            follows_cut, resumed = True, edit.start
            for packet in packets_around(unedited, picture.index, edit):
                if packet.pts is None or not edit.shows(packet.pts):
                    follows_cut = True
                    continue
                if follows_cut:
                    needs_encoding |= not packet.is_keyframe
                    resumed, follows_cut = packet.pts, False
                needs_encoding |= packet.pts < resumed  # an open GOP refers back across the cut
                end = max(end, packet.pts + (packet.duration or 0))
    return Trim(edits, float(end * (picture.time_base or 0)), needs_encoding)


def shown_packets(unedited: InputContainer, index: int, trim: Trim) -> Iterator[av.Packet]:
    """Return the packets that are shown of a picture that needs no encoding."""
    return (one for edit in trim.edits for one in packets_around(unedited, index, edit) if edit.shows(one.pts))


def can_encode(picture: av.VideoStream) -> bool:
    """Tell whether the picture can be encoded anew. A second layer, as in spatial video, cannot."""
    name, _ = _ENCODERS.get(picture.codec_context.codec.canonical_name, ("", {}))
    if name not in av.codecs_available or Disposition.multilayer in picture.disposition:
        return False
    return picture.codec_context.pix_fmt in [one.name for one in av.Codec(name, "w").video_formats or ()]


def encoder_like(picture: av.VideoStream, has_global_header: bool) -> av.VideoCodecContext:
    """Open an encoder of the picture's own codec, size and colours. Its timestamps count frames."""
    os.environ.setdefault("SVT_LOG", "1")  # the AV1 encoder has no other way to keep its banner off the terminal
    decoder = picture.codec_context
    name, options = _ENCODERS[decoder.codec.canonical_name]
    encoder = cast(av.VideoCodecContext, av.CodecContext.create(name, "w"))
    for setting in _COPIED_SETTINGS:
        setattr(encoder, setting, getattr(decoder, setting))
    encoder.framerate = (picture.guessed_rate or Fraction(25)).limit_denominator(1001)
    encoder.sample_aspect_ratio = picture.sample_aspect_ratio or Fraction(1)
    encoder.options, encoder.thread_type = dict(options), ThreadType.AUTO
    encoder.flags |= Flags.global_header if has_global_header else 0
    if decoder.field_order > _PROGRESSIVE and name != "libx265":
        encoder.flags |= Flags.interlaced_dct
    with ThreadPoolExecutor(1) as pool:  # under root, SVT-AV1 leaves the thread that opens it at real-time priority
        pool.submit(encoder.open).result()
    return encoder


def encoded_anew(
    unedited: InputContainer, index: int, trim: Trim, encoder: av.VideoCodecContext
) -> Iterator[av.Packet]:
    """Decode the frames that are shown and encode them again, each at its own time."""
    picture = cast(av.VideoStream, unedited.streams[index])
    picture.codec_context.thread_type = ThreadType.AUTO
    display = DisplayData(picture) if picture.codec_context.name in ("h264", "hevc") else None
    times: list[int] = []
    durations: list[int] = []

    def decoded(edit: Edit) -> Iterator[av.VideoFrame]:
        for packet in packets_around(unedited, index, edit):
            with suppress(av.InvalidDataError):  # a player would skip a damaged frame too
                if display:
                    display.read(packet, edit.shows(packet.pts))
                yield from picture.decode(packet)
        yield from picture.decode(None)
        picture.codec_context.flush_buffers()

    def encoded() -> Iterator[av.Packet]:
        for frame in (frame for edit in trim.edits for frame in decoded(edit) if edit.shows(frame.pts)):
            if frame.pts is not None and (not times or frame.pts > times[-1]):
                times.append(frame.pts)
                durations.append(frame.duration)
                frame.pts, frame.time_base, frame.pict_type = len(times) - 1, encoder.time_base, PictureType.NONE
                yield from encoder.encode(frame)
        yield from encoder.encode(None)

    for packet in encoded():
        assert packet.pts is not None and packet.dts is not None and picture.time_base
        packet.duration, packet.time_base = durations[packet.pts], picture.time_base
        packet.pts, packet.dts = times[packet.pts], time_of(packet.dts, times, durations[0])
        yield display.added_to(packet) if display else packet


def time_of(number: int, times: list[int], step: int) -> int:
    """Return the time of the frame of this number. Decoding starts at negative numbers, which are `step` apart."""
    return times[number] if number >= 0 else times[0] + number * max(step, 1)
