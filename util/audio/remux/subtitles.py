"""Converting text subtitles to the kind that a container holds."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple, cast

import av
from av.container import OutputContainer
from av.stream import Stream
from av.subtitles.stream import SubtitleStream
from av.subtitles.subtitle import AssSubtitle, SubtitleSet

OWN_CODECS = {"mp4": "mov_text", "mov": "mov_text", "matroska": "subrip", "webm": "webvtt"}
_MILLISECOND = Fraction(1, 1000)
# Drones and dashcams log their position, clock and exposure as subtitles.
_TELEMETRY = re.compile(
    rb"\$G[PN](RMC|GGA)|\b(GPS|HOME) ?[(:]|\b(lat|lon|long?itude|latitude|iso) ?[:=] ?[-+]?\d"
    rb"|\d\.\d{4,}\W{0,3}[NS]?\W{1,3}[EW]?\d{1,3}\.\d{4}|\d{2,4}[-./]\d\d?[-./]\d{2,4}[ T]\d\d:\d\d:\d\d",
    re.IGNORECASE,
)
# An ASS header also names the script's authors and the files on their computers.
_ASS_PLAYBACK_LINE = re.compile(
    rb"\[(Script Info|V4\+? Styles|Events)\]|(ScriptType|PlayRes[XY]|LayoutRes[XY]|WrapStyle|ScaledBorderAndShadow"
    rb"|YCbCr Matrix|Collisions|Kerning|Timer|Format|Style):",
    re.IGNORECASE,
)


class _Cue(NamedTuple):
    start: int  # milliseconds
    end: int
    text: bytes  # with ASS's markup, which FFmpeg decodes all text subtitles to


def is_text(stream: Stream) -> bool:
    """Tell whether these subtitles are text and not images."""
    return stream.codec_context is not None and stream.codec_context.codec.text_sub


def is_ass(stream: Stream) -> bool:
    """Tell whether the stream is ASS subtitles, which have styles and fonts of their own."""
    return stream.codec_context is not None and stream.codec_context.codec.canonical_name == "ass"


def is_telemetry(first_packets: Iterable[av.Packet]) -> bool:
    """Tell whether the first cues of text subtitles are all a camera's log."""
    cues = [bytes(packet) for packet in first_packets if packet.size > 2]  # MP4 fills the gaps with empty cues
    return bool(cues) and all(map(_TELEMETRY.search, cues))


def scrubbed_ass_header(header: bytes) -> bytes:
    """Keep only those lines of an ASS header that say how the subtitles look."""
    lines = header.removeprefix(b"\xef\xbb\xbf").splitlines(keepends=True)
    return b"".join(filter(_ASS_PLAYBACK_LINE.match, lines))


def add_subtitles(output: OutputContainer) -> SubtitleStream:
    """Add a stream for the container's own kind of subtitles, in the player's default style."""
    stream = cast(SubtitleStream, output.add_stream(OWN_CODECS[output.format.name]))
    plain = av.CodecContext.create("subrip", "r")
    plain.open()
    stream.codec_context.subtitle_header = plain.subtitle_header
    stream.time_base = stream.codec_context.time_base = _MILLISECOND
    return stream


def converted(packets: Iterable[av.Packet], stream: SubtitleStream) -> Iterator[av.Packet]:
    """Convert the packets of text subtitles to those of `stream`, with their italics and bold."""
    cues = sorted(_cues(packets))
    for cue in _one_at_a_time(cues) if stream.codec_context.name == "mov_text" else cues:
        packet = stream.codec_context.encode_subtitle(SubtitleSet.create(b"0,0,Default,,0,0,0,," + cue.text, 0, 0))
        packet.pts = packet.dts = cue.start
        packet.duration, packet.time_base, packet.stream = cue.end - cue.start, _MILLISECOND, stream
        if packet.size:
            yield packet


def _cues(packets: Iterable[av.Packet]) -> Iterator[_Cue]:
    for packet in packets:
        with suppress(av.InvalidDataError):  # a player would skip it too
            if found := cast(SubtitleStream, packet.stream).decode2(packet):
                start = round(found.pts / 1000) + found.start_display_time
                text = rb"\N".join(one.ass.split(b",", 8)[-1] for one in found if isinstance(one, AssSubtitle))
                length = found.end_display_time - found.start_display_time
                if text and length > 0:
                    yield _Cue(start, start + length, text)


def _one_at_a_time(cues: list[_Cue]) -> Iterator[_Cue]:
    """Merge overlapping cues into one of several lines, since MP4 shows one cue at a time."""
    waiting, shown = cues[::-1], list[_Cue]()
    for start, end in pairwise(sorted({time for cue in cues for time in cue[:2]})):
        while waiting and waiting[-1].start <= start:
            shown.append(waiting.pop())
        if shown := [cue for cue in shown if cue.end > start]:
            yield _Cue(start, end, rb"{\r}\N".join(cue.text for cue in shown))
