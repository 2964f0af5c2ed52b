"""Reading a track of an MP4 or QuickTime file as its edit list plays it.

FFmpeg can apply edit lists itself, but it misplaces subtitles, and reordered frames after a cut in the middle.
"""

import math
import mmap
import struct
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer
from av.stream import Stream

from util.audio.decoding import demuxer_of, packets_of

_LEAD_SECONDS = 1  # an edit is read from this much earlier, since its first frames may refer back


class Edit(NamedTuple):
    """One stretch of a track that is played. All three times are in the stream's time base."""

    start: int
    end: float  # infinite if it runs to the end of the track
    media_start: int  # the time within the track that is played at `start`

    def shows(self, time: int | None) -> bool:
        return time is not None and self.start <= time < self.end


def edit_list(path: Path, stream: Stream) -> list[Edit]:
    """Return the edits of this stream of the file. There are none if it has no list that can be read."""
    if demuxer_of(stream.container) != "mov" or not stream.time_base:
        return []
    edits, start = [], Fraction(0)
    for seconds, media_start in _entries(path, stream.id):
        if media_start >= 0:  # otherwise it is a pause
            end = round((start + seconds) / stream.time_base) if seconds else math.inf
            edits.append(Edit(round(start / stream.time_base), end, media_start))
        start += seconds
    return [edit for edit in edits[:-1] if math.isfinite(edit.end)] + edits[-1:]


def packets_around(unedited: InputContainer, index: int, edit: Edit) -> Iterator[av.Packet]:
    """Yield the packets of an edit and those that it may refer to, at the times at which it would play them."""
    stream, shift = unedited.streams[index], edit.start - edit.media_start
    assert stream.time_base
    unedited.seek(edit.media_start - round(_LEAD_SECONDS / stream.time_base), stream=stream)
    for packet in takewhile(lambda one: (one.dts or 0) + shift < edit.end, packets_of(unedited, [stream])):
        packet.pts, packet.dts = (packet.pts or 0) + shift, (packet.dts or 0) + shift
        yield packet


def played(unedited: InputContainer, index: int, edits: list[Edit]) -> Iterator[av.Packet]:
    """Yield the packets that the edits play of a stream of sound, subtitles or data."""
    for edit in edits:
        for packet in packets_around(unedited, index, edit):
            assert packet.pts is not None
            start, end = packet.pts, packet.pts + (packet.duration or 0)
            if packet.stream.type == "subtitle" and end > edit.start:  # a cue may reach across a cut
                packet.pts = packet.dts = max(start, edit.start)
                packet.duration = int(min(end, edit.end)) - packet.pts
            # A decoder of sound needs the packet before the first one that is heard.
            is_priming = packet.stream.type == "audio" and edit.start == 0 and start < 0 < 2 * end - start
            if is_priming or edit.shows(packet.pts):
                yield packet


def _entries(path: Path, track_id: int) -> list[tuple[Fraction, int]]:
    """Return the length in seconds and the media time of each entry of an `elst` box (ISO/IEC 14496-12, 8.6.6)."""
    with (
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        suppress(StopIteration, struct.error, ZeroDivisionError),
    ):

        def number_after_times(header: range) -> int:
            return struct.unpack_from(">I", data, header.start + (20 if data[header.start] else 12))[0]

        movie = next(_boxes(data, range(len(data)), b"moov"))
        scale = number_after_times(next(_boxes(data, movie, b"mvhd")))
        for track in _boxes(data, movie, b"trak"):
            if number_after_times(next(_boxes(data, track, b"tkhd"))) == track_id:
                box = next(_boxes(data, next(_boxes(data, track, b"edts")), b"elst"))
                rows = struct.iter_unpack(">Qq4x" if data[box.start] else ">Ii4x", data[box.start + 8 : box.stop])
                return [(Fraction(length, scale), media_start) for length, media_start in rows]
    return []


def _boxes(data: mmap.mmap, within: range, name: bytes) -> Iterator[range]:
    """Yield the byte range of the contents of each box of this name."""
    place = within.start
    while place + 8 <= within.stop:
        (size, found), header = struct.unpack_from(">I4s", data, place), 8
        if size == 1:
            (size,), header = struct.unpack_from(">Q", data, place + 8), 16
        end = min(place + size, within.stop) if size >= header else within.stop
        if found == name and end > place + header:
            yield range(place + header, end)
        place = end
