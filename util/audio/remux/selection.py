"""Deciding which of a source's streams go into the output, which are left out, and which it cannot hold."""

import io
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

import av
from av.container import InputContainer, OutputContainer
from av.stream import AttachmentStream, Discard, Disposition, Stream

from util.audio.decoding import Track, UnreadableAudioError, open_container, packets_of
from util.audio.remux import subtitles
from util.audio.remux.metadata import Keep
from util.audio.remux.pictures import add_picture, lost_in_avi
from util.audio.remux.trimming import Trim, can_encode, trim_of
from util.errors import Problem

_STILL = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.still_image
_FONT_SIGNATURES = (b"\0\1\0\0", b"OTTO", b"true", b"ttcf")
_HEAD_SECONDS = 10  # this much of the file is read to tell what each stream is


@dataclass
class Selection:
    """The streams other than the converted track, by their indices in the source."""

    pictures: dict[int, Trim | None] = field(default_factory=dict)
    copied: list[int] = field(default_factory=list)
    converted: list[int] = field(default_factory=list)  # subtitles of a kind that the container does not hold
    attached: list[int] = field(default_factory=list)  # fonts and other files, in Matroska
    refused: list[str] = field(default_factory=list)  # what the output needs and cannot hold, in words
    warnings: list[str | Problem] = field(default_factory=list)


def select(track: Track, muxer: str, keep: Keep) -> Selection:
    """Choose the streams that go with the converted `track` into a container of this kind."""
    try:
        return _select(track, muxer, keep)
    except av.FFmpegError as error:
        raise UnreadableAudioError(track.path, "it is damaged; export it again, or write only its sound") from error


def _select(track: Track, muxer: str, keep: Keep) -> Selection:
    chosen, path = Selection(), track.path
    with open_container(path) as source:
        others = [one for one in source.streams if one.index != track.index and not _is_written_anew(one)]
        heads = _first_packets(source)
        for stream in others:
            if _is_metadata(stream, source, heads[stream.index]):
                _select_metadata(chosen, stream, muxer, keep, path)
            elif stream.type == "video":
                _select_picture(chosen, cast(av.VideoStream, stream), muxer, path)
            elif stream.type == "audio":
                _select_sound(chosen, stream, source.streams.audio.index(stream) + 1, muxer, keep, path)
            elif stream.type == "subtitle":
                _select_subtitles(chosen, stream, muxer, path)
            elif muxer == "matroska":
                chosen.attached.append(stream.index)
    return chosen


def add_copy(stream: Stream, output: OutputContainer) -> Stream:
    """Add a stream that takes this one's packets as they are."""
    if isinstance(stream, av.VideoStream) and stream.codec_context is not None:
        return add_picture(stream, output)
    return output.add_stream_from_template(stream, opaque=True)


def _select_picture(chosen: Selection, picture: av.VideoStream, muxer: str, path: Path) -> None:
    if not _holds(muxer, picture):
        chosen.refused.append(_name_of(picture))
        return
    if muxer == "avi" and (lost := lost_in_avi(path, picture.index)):
        chosen.refused.append(lost)
    trim = chosen.pictures[picture.index] = trim_of(path, picture)
    if trim and trim.needs_encoding:
        if not can_encode(picture):
            raise UnreadableAudioError(
                path,
                f"it is trimmed between keyframes, and its {_name_of(picture)} cannot be encoded anew without loss; "
                "export it again from a video editor",
            )
        chosen.warnings.append(f"{path} is trimmed between keyframes, so its picture is encoded anew.")


def _select_sound(chosen: Selection, stream: Stream, number: int, muxer: str, keep: Keep, path: Path) -> None:
    language = stream.language if stream.language not in (None, "und") else None
    about = ", ".join(filter(None, [_name_of(stream), language, stream.metadata.get("title")]))
    leaving = f"Leaving out sound track {number} ({about}) of {path}"
    if stream.codec_context is None:  # such as an iPhone's spatial track
        chosen.warnings.append(f"{leaving}, which FFmpeg cannot copy.")
    elif not keep.tracks:
        chosen.warnings.append(
            Problem(f"{leaving}, which may hold the real voice.", "--keep-tracks copies it.", "keep_tracks")
        )
    elif _holds(muxer, stream):
        chosen.copied.append(stream.index)
    else:
        chosen.refused.append(_name_of(stream))


def _select_subtitles(chosen: Selection, stream: Stream, muxer: str, path: Path) -> None:
    if _holds(muxer, stream):
        chosen.copied.append(stream.index)
    elif subtitles.is_text(stream) and muxer in subtitles.OWN_CODECS:
        chosen.converted.append(stream.index)
    elif subtitles.is_text(stream) or _holds("matroska", stream):
        chosen.refused.append(_name_of(stream))
    else:
        chosen.warnings.append(f"Leaving out the {_name_of(stream)} of {path}, which FFmpeg cannot copy.")


def _select_metadata(chosen: Selection, stream: Stream, muxer: str, keep: Keep, path: Path) -> None:
    is_cover = Disposition.attached_pic in stream.disposition
    if not keep.metadata:
        if stream.type == "subtitle":  # which is a guess, so the user should know
            cause = f"Leaving out subtitles of {path} that log a camera."
            chosen.warnings.append(Problem(cause, "--keep-metadata copies them.", key="keep_metadata"))
    elif stream.type == "subtitle":
        _select_subtitles(chosen, stream, muxer, path)
    elif muxer == "matroska" and (is_cover or stream.type == "attachment"):
        chosen.attached.append(stream.index)
    elif (muxer == "mp4" or not is_cover) and stream.type != "attachment" and _holds(muxer, stream):
        chosen.copied.append(stream.index)
    else:
        name = "cover art" if is_cover else _name_of(stream)
        chosen.warnings.append(f"Leaving out the {name} of {path}, which the output's format cannot hold.")


def _is_written_anew(stream: Stream) -> bool:
    """Tell whether this is a track of chapters or of timecode, which MP4's muxer writes by itself."""
    is_chapters = stream.discard == Discard.all  # as FFmpeg leaves the track that it has read them from
    return stream.type == "data" and (is_chapters or "timecode" in stream.metadata)


def _is_metadata(stream: Stream, source: InputContainer, head: list[av.Packet]) -> bool:
    """Tell whether playback can do without the stream, as it can without cover art or a camera's log."""
    if isinstance(stream, AttachmentStream):
        is_styled = any(map(subtitles.is_ass, source.streams.subtitles))
        return not (is_styled and stream.data.startswith(_FONT_SIGNATURES))
    if stream.type == "video":
        is_photo = len(head) == 1 and _name_of(stream).startswith(("mjpeg ", "png "))
        return bool(stream.disposition & _STILL) or (is_photo and stream.index != source.streams.video[0].index)
    if stream.type == "subtitle":
        return subtitles.is_text(stream) and subtitles.is_telemetry(head)
    return stream.type != "audio"


def _first_packets(source: InputContainer) -> dict[int, list[av.Packet]]:
    heads, start = defaultdict[int, list[av.Packet]](list), None
    for packet in packets_of(source, list(source.streams)):
        if len(heads[packet.stream.index]) < 3:
            heads[packet.stream.index].append(packet)
        if packet.dts is not None:
            seconds = packet.dts * packet.time_base
            if seconds - (start := seconds if start is None else start) > _HEAD_SECONDS:
                break
    return heads


def _holds(muxer: str, stream: Stream) -> bool:
    try:
        with av.open(io.BytesIO(), "w", format=muxer) as trial:
            trial.add_stream("libopus" if muxer == "webm" else "aac", rate=48000)
            add_copy(stream, trial)
            trial.start_encoding()
    except (av.FFmpegError, ValueError):
        return False
    return True


def _name_of(stream: Stream) -> str:
    return f"{stream.codec_context.codec.canonical_name if stream.codec_context else 'unknown'} {stream.type}"
