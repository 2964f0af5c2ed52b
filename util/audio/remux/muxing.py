"""Writing sound with FFmpeg: alone, or in the place of one track of a video."""

import heapq
import math
import mimetypes
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import BinaryIO, cast

import av
import numpy as np
from av.container import InputContainer, OutputContainer
from av.stream import AttachmentStream, Disposition, Stream
from av.subtitles.stream import SubtitleStream

from util.audio.decoding import Track, demuxer_of, open_container, packets_of
from util.audio.remux import matroska, subtitles
from util.audio.remux.edit_lists import edit_list, played
from util.audio.remux.metadata import Keep, chapters, stream_tags
from util.audio.remux.pictures import MP4_OPTIONS, has_mp4_boxes, picture_packets, shifted
from util.audio.remux.selection import Selection, add_copy, select
from util.log import log

_BITS_PER_SAMPLE, _MOST_BIT_RATE = 4, 128_000  # of each channel

_Reader = Callable[[bool], InputContainer]  # opens the source once more, with its edit lists applied or not


@dataclass(frozen=True)
class Sound:
    blocks: Iterator[np.ndarray]  # (N, channels) as float32
    codec: str
    rate: int
    layout: str
    sample_format: str | None = None


def write_sound(file: BinaryIO, muxer: str, sound: Sound, tags: Mapping[str, str]) -> None:
    """Write a file that holds only this sound."""
    with _open_output(file, muxer, sound, tags) as output:
        for packet in _encoded(sound, _new_track(sound, output), 0.0):
            output.mux(packet)


def write_video(file: BinaryIO, muxer: str, sound: Sound, tags: Mapping[str, str], track: Track, keep: Keep) -> None:
    """Write the file of `track` anew, with this sound in that track's place."""
    chosen = select(track, muxer, keep)
    with ExitStack() as opened:

        def reader(is_edited: bool) -> InputContainer:
            return opened.enter_context(open_container(track.path, is_edited=is_edited))

        source = reader(True)
        pictures = [cast(av.VideoStream, source.streams[index]) for index in chosen.pictures]
        # FFmpeg writes those boxes only into MP4, which players read under the name .mov as well.
        if muxer == "mov" and any(map(has_mp4_boxes, pictures)) and not (as_mp4 := select(track, "mp4", keep)).refused:
            muxer, chosen = "mp4", as_mp4
        for warning in chosen.warnings:
            log.warning(warning)
        ratios = {one.index: ratio for one in pictures if (ratio := one.sample_aspect_ratio) and ratio != 1}
        ratios = ratios if muxer in ("matroska", "webm") else {}
        # A broadcast's clock may start anywhere, and AVI's sound can start only at zero.
        zero = (source.start_time or 0) / av.time_base if demuxer_of(source) in ("mpegts", "mpeg") else 0.0
        zero = track.origin if muxer == "avi" else zero
        end = max((trim.seconds if trim else math.inf for trim in chosen.pictures.values()), default=math.inf)
        with _open_output(file, muxer, sound, tags, matroska.OPTIONS if ratios else {}) as output:
            new = _add_streams(source, track, chosen, output, sound, keep)
            _attach(source, chosen.attached, output, keep)
            output.set_chapters(chapters(source, keep, end))
            for index in ratios:
                new[index].metadata["title"] = new[index].metadata.get("title", "") + matroska.NAME_PADDING
            feeds = [_encoded(sound, cast(av.AudioStream, new[track.index]), track.origin - zero)]
            for index, trim in chosen.pictures.items():
                copy = cast(av.VideoStream, new[index])
                packets = picture_packets(reader(trim is None), track.path, index, copy, trim, zero, keep)
                feeds.append(_sent_to(copy, packets))
            cues = [*_other_packets(reader, track.path, [source.streams[one] for one in chosen.converted], zero, end)]
            for index in chosen.converted:
                own = [packet for packet in cues if packet.stream.index == index]
                feeds.append(subtitles.converted(own, cast(SubtitleStream, new[index])))
            copied = _other_packets(reader, track.path, [source.streams[one] for one in chosen.copied], zero, end)
            feeds.append(one for packet in copied for one in _sent_to(new[packet.stream.index], [packet]))
            for packet in heapq.merge(*feeds, key=_seconds):  # in order of time, or the muxer would buffer them all
                output.mux(packet)
    if ratios:
        matroska.set_pixel_aspect_ratios(file, list(ratios.values()), is_webm=muxer == "webm")


def _open_output(
    file: BinaryIO, muxer: str, sound: Sound, tags: Mapping[str, str], more_options: Mapping[str, str] = {}
) -> OutputContainer:
    options = {"fflags": "+bitexact", **more_options}  # FFmpeg's version is not written either
    if muxer in ("ipod", "mp4", "mov"):
        # MP4's edit list, which hides the encoder's padding, counts in the movie's time scale.
        options |= {**MP4_OPTIONS, "movie_timescale": str(sound.rate)}
        options |= {"movflags": "use_metadata_tags"} if any("." in key for key in tags) else {}  # Apple's own keys
    options |= {"rf64": "auto"} if muxer == "wav" else {}
    output = av.open(file, "w", muxer, container_options=options)
    output.metadata.update(tags)
    return output


def _add_streams(
    source: InputContainer, track: Track, chosen: Selection, output: OutputContainer, sound: Sound, keep: Keep
) -> dict[int, Stream]:
    """Add the output's streams in the source's order, and return them by their indices in the source."""
    new: dict[int, Stream] = {}
    for index in sorted([track.index, *chosen.pictures, *chosen.copied, *chosen.converted]):
        stream = source.streams[index]
        if index == track.index:
            new[index] = _new_track(sound, output)
        else:
            new[index] = subtitles.add_subtitles(output) if index in chosen.converted else add_copy(stream, output)
        new[index].disposition = stream.disposition
        new[index].metadata.update(stream_tags(stream, keep))
        if index in chosen.copied and subtitles.is_ass(stream) and not keep.metadata:
            new[index].codec_context.extradata = subtitles.scrubbed_ass_header(stream.codec_context.extradata or b"")
    if len(output.streams.audio) == 1:  # a player may take a track that is not the default for a disabled one
        new[track.index].disposition |= Disposition.default
    return new


def _attach(source: InputContainer, indices: list[int], output: OutputContainer, keep: Keep) -> None:
    covers = [source.streams[index] for index in indices if source.streams[index].type == "video"]
    images = {one.stream.index: bytes(one) for one in islice(packets_of(source, covers), len(covers))}
    for index in indices:
        stream = source.streams[index]
        if isinstance(stream, AttachmentStream):
            name = stream.name if keep.metadata and stream.name else f"font{index}.ttf"
            output.add_attachment(name, stream.mimetype or "font/ttf", stream.data)
        elif index in images:
            kind = f"image/{stream.codec_context.name.removeprefix('m')}"  # FFmpeg calls JPEG mjpeg
            name = stream.metadata.get("filename", f"cover{mimetypes.guess_extension(kind) or ''}")
            output.add_attachment(name, kind, images[index])


def _other_packets(reader: _Reader, path: Path, streams: list[Stream], zero: float, end: float) -> Iterator[av.Packet]:
    """Yield the packets that are played of streams other than the picture, up to `end` seconds."""
    edits = {stream.index: edit_list(path, stream) for stream in streams}
    source = reader(True)
    feeds = [played(reader(False), index, some) for index, some in edits.items() if some]
    feeds.append(packets_of(source, [source.streams[index] for index, some in edits.items() if not some]))
    for packet in heapq.merge(*feeds, key=_seconds):
        if _seconds(packet) < end or packet.stream.type == "audio":
            yield shifted(packet, zero)


def _sent_to(stream: Stream, packets: Iterable[av.Packet]) -> Iterator[av.Packet]:
    for packet in packets:
        packet.stream = stream
        yield packet


def _new_track(sound: Sound, output: OutputContainer) -> av.AudioStream:
    stream = cast(av.AudioStream, output.add_stream(sound.codec, rate=sound.rate, layout=sound.layout))
    stream.bit_rate = stream.channels * min(_BITS_PER_SAMPLE * sound.rate, _MOST_BIT_RATE)
    if sound.sample_format:
        stream.codec_context.format = av.AudioFormat(sound.sample_format)
    if sound.codec == "libopus" and stream.channels > 2:  # or FFmpeg misplaces the channels of 5.0 and 6.1
        stream.options = {"mapping_family": "1"}
    return stream


def _encoded(sound: Sound, stream: av.AudioStream, start: float) -> Iterator[av.Packet]:
    position = round(start * sound.rate)
    for block in sound.blocks:
        frame = av.AudioFrame.from_ndarray(block.reshape(1, -1), format="flt", layout=stream.layout.name)
        frame.sample_rate, frame.time_base, frame.pts = sound.rate, Fraction(1, sound.rate), position
        yield from stream.encode(frame)
        position += len(block)
    yield from stream.encode(None)


def _seconds(packet: av.Packet) -> float:
    return float((packet.dts if packet.dts is not None else packet.pts or 0) * packet.time_base)
