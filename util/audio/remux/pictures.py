"""Copying a picture into another container, with the times and the shape that it is shown with."""

import heapq
import io
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import cast

import av
from av.container import InputContainer, OutputContainer

from util.audio.decoding import UnreadableAudioError, demuxer_of, open_container, packets_of
from util.audio.remux.bitstream import scrubbed
from util.audio.remux.metadata import Keep
from util.audio.remux.trimming import Trim, encoded_anew, encoder_like, shown_packets, time_of

# FFmpeg writes the Dolby Vision, 3D and 360-degree boxes of MP4 only if it may be "unofficial".
MP4_OPTIONS = {"strict": "unofficial"}
_AVID_HEADER = b"\x2c\0\0\0\x18\0\0\0"  # the only one that FFmpeg's Motion JPEG decoder needs
_MOST_OVERLAP_SECONDS = 0.5
_MOST_REORDERED = 16  # frames, in H.264 and HEVC


def add_picture(picture: av.VideoStream, output: OutputContainer) -> av.VideoStream:
    """Add a stream that has the picture's codec, shape, colours and side data."""
    # Opaque, or PyAV would look for an encoder of the same name as the decoder.
    copy = output.add_stream_from_template(picture, opaque=True)
    if picture.sample_aspect_ratio:  # the container's ratio, where it overrides the codec's
        copy.codec_context.sample_aspect_ratio = picture.sample_aspect_ratio
    codec, tag, demuxer = picture.codec_context.name, picture.codec_context.codec_tag, demuxer_of(picture.container)
    if codec == "hevc" and output.format.name in ("mp4", "mov"):
        copy.codec_context.codec_tag = tag if demuxer == "mov" else "hvc1"  # Apple plays no hev1
    elif codec == "prores" or demuxer == output.format.name == "avi":  # where the tag tells the codec's variant
        copy.codec_context.codec_tag = tag
    if output.format.name == "avi" and picture.guessed_rate:  # AVI has a chunk for every tick
        copy.time_base = 1 / picture.guessed_rate
    return copy


def has_mp4_boxes(picture: av.VideoStream) -> bool:
    """Tell whether MP4 would record Dolby Vision, 3D or 360-degree data for it. PyAV shows no stream's side data."""
    header, options = io.BytesIO(), {**MP4_OPTIONS, "movflags": "empty_moov"}
    with suppress(av.FFmpegError, ValueError), av.open(header, "w", "mp4", container_options=options) as trial:
        add_picture(picture, trial)
        trial.start_encoding()
    return any(box in header.getvalue() for box in (b"dvcC", b"dvvC", b"dvwC", b"st3d", b"sv3d"))


def lost_in_avi(path: Path, index: int) -> str | None:
    """Name any property of this picture stream, such as its rotation, that AVI cannot record."""
    with open_container(path) as source:
        picture = cast(av.VideoStream, source.streams[index])
        if has_mp4_boxes(picture):
            return "Dolby Vision, 3D or 360-degree data"
        if _is_reshaped(picture) and picture.codec_context.name != "h264":
            return "pixel aspect ratio"
        with suppress(av.FFmpegError, StopIteration):
            return "rotation" if next(source.decode(picture)).rotation else None
    return None


def picture_packets(
    source: InputContainer, path: Path, index: int, copy: av.VideoStream, trim: Trim | None, zero: float, keep: Keep
) -> Iterator[av.Packet]:
    """Set up `copy` at once, and return its packets from this stream of `source`, timed from `zero` seconds.

    With a `trim`, the source must have been opened unedited.
    """
    picture, is_avi = cast(av.VideoStream, source.streams[index]), copy.container.format.name == "avi"
    codec = picture.codec_context.name
    is_timed = demuxer_of(source) not in ("avi", "asf")  # which give only the times of decoding
    if is_timed:  # but perhaps not every frame, as in an MPEG program stream
        source.flags |= cast(int, av.container.Flags.gen_pts.value)
    if codec == "mjpeg" and not keep.metadata and not (copy.codec_context.extradata or b"").startswith(_AVID_HEADER):
        copy.codec_context.extradata = None  # FFmpeg reads a camera's EXIF chunk in AVI as the codec's header
    if trim and trim.needs_encoding:
        encoder = encoder_like(picture, has_global_header=not is_avi)
        copy.codec_context.extradata = encoder.extradata
        packets = encoded_anew(source, index, trim, encoder)
    else:
        packets = shown_packets(source, index, trim) if trim else packets_of(source, [picture])
        if not (is_timed or is_avi):
            packets = _in_display_time(_unpacked(packets, picture), picture, path)
        packets = (scrubbed(packet, picture, keep) for packet in packets)
        if is_avi and codec == "h264":
            packets = _filtered(packets, _h264_for_avi(picture, copy))
    packets = (shifted(packet, zero) for packet in packets)
    if is_avi:
        packets = _in_avi_time(packets, copy, is_timed)
    return _increasing(packets, path)


def shifted(packet: av.Packet, zero: float) -> av.Packet:
    """Return the same packet, with its times counted from `zero` seconds."""
    late = round(zero / packet.time_base)
    packet.pts, packet.dts = (None if one is None else one - late for one in (packet.pts, packet.dts))
    return packet


def _is_reshaped(picture: av.VideoStream) -> bool:
    """Tell whether the container gives the pixels another aspect ratio than the codec does."""
    return (picture.sample_aspect_ratio or 1) != (picture.codec_context.sample_aspect_ratio or 1)


def _h264_for_avi(picture: av.VideoStream, copy: av.VideoStream) -> av.BitStreamFilterContext:
    """Return a filter that gives packets start codes, and puts the pixel aspect ratio into the codec's header."""
    ratio, tag = picture.sample_aspect_ratio if _is_reshaped(picture) else None, copy.codec_context.codec_tag
    reshape = f",h264_metadata=sample_aspect_ratio={ratio.numerator}/{ratio.denominator}" if ratio else ""
    found = av.BitStreamFilterContext(f"h264_mp4toannexb{reshape}", picture, copy)
    copy.codec_context.codec_tag = tag  # which the filter has overwritten with the source's
    return found


def _filtered(packets: Iterable[av.Packet], bitstream_filter: av.BitStreamFilterContext) -> Iterator[av.Packet]:
    for packet in packets:
        yield from bitstream_filter.filter(packet)


def _unpacked(packets: Iterator[av.Packet], picture: av.VideoStream) -> Iterator[av.Packet]:
    """Unpack the B-frames that DivX and Xvid put into the packet before their own, which suits only AVI."""
    if picture.codec_context.name != "mpeg4":
        return packets
    return _filtered(packets, av.BitStreamFilterContext("mpeg4_unpack_bframes", picture))


def _in_display_time(packets: Iterator[av.Packet], picture: av.VideoStream, path: Path) -> Iterator[av.Packet]:
    """Give AVI's packets presentation times. The n-th frame that is shown takes the n-th decoding time."""
    times, ranks = _display_order(path, picture.index) if picture.codec_context.has_b_frames else ([], [])
    delay = max((number - rank for number, rank in enumerate(ranks)), default=0)
    for number, packet in enumerate(packets):
        if number < len(ranks):
            packet.pts, packet.dts = times[ranks[number]], time_of(number - delay, times, packet.duration or 1)
        else:
            packet.pts = packet.dts
        yield packet


def _display_order(path: Path, index: int) -> tuple[list[int], list[int]]:
    """Return each packet's time and its frame's place in the order of display, which only a decoder can tell."""
    times: list[int] = []
    shown: list[int] = []
    with open_container(path) as source:
        picture = cast(av.VideoStream, source.streams[index])
        picture.codec_context.options = {"skip_loop_filter": "all", "skip_idct": "all"}  # the pixels do not matter
        picture.codec_context.thread_type = av.codec.context.ThreadType.AUTO
        for packet in chain(_unpacked(packets_of(source, [picture]), picture), [None]):
            if packet is not None:
                times.append(packet.dts if packet.dts is not None else times[-1] + 1 if times else 0)
                packet.pts = len(times) - 1
            with suppress(av.FFmpegError):
                shown += [frame.pts for frame in picture.decode(packet) if frame.pts is not None]
    shown = list(dict.fromkeys(shown))
    ranks = dict(zip(shown, sorted(shown), strict=True))  # a packet that gives no frame stays where it is
    return times, [ranks.get(number, number) for number in range(len(times))]


def _in_avi_time(packets: Iterable[av.Packet], copy: av.VideoStream, is_timed: bool) -> Iterator[av.Packet]:
    """Reverse `_in_display_time`: the n-th packet takes the n-th presentation time, in whole frames."""
    waiting, times = deque[av.Packet](), list[Fraction]()
    for packet in chain(packets, [None]):
        if packet is not None:
            waiting.append(packet)
            heapq.heappush(times, ((packet.pts if is_timed else packet.dts) or 0) * packet.time_base)
        while len(waiting) > (0 if packet is None else _MOST_REORDERED):
            assert copy.time_base
            ready = waiting.popleft()
            ready.pts = ready.dts = max(round(heapq.heappop(times) / copy.time_base), 0)
            ready.duration, ready.time_base = 1, copy.time_base
            yield ready


def _increasing(packets: Iterable[av.Packet], path: Path) -> Iterator[av.Packet]:
    """Make decoding times rise. A screen recorder may repeat a timestamp, which MP4 refuses."""
    last = None
    for packet in packets:
        if packet.dts is not None:
            if last is not None and (early := last + 1 - packet.dts) > 0:
                if early * packet.time_base > _MOST_OVERLAP_SECONDS:
                    raise UnreadableAudioError(
                        path, "its clock starts again midway, as in files that were joined; export it anew"
                    )
                packet.dts += early
                packet.pts = max(packet.pts or 0, packet.dts)
            last = packet.dts
        yield packet
