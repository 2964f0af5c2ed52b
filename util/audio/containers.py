"""Writing sound with FFmpeg: alone, or in the place of one track of a video, whose other streams are copied."""

import io
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from fractions import Fraction
from typing import BinaryIO, cast

import av
import numpy as np
from av.container import InputContainer, OutputContainer
from av.stream import Disposition, Stream

from util.audio.decoding import Track, UnreadableAudioError, demuxer_of, open_container
from util.audio.metadata import Keep
from util.log import log

_BITS_PER_SAMPLE, _MOST_BIT_RATE = 4, 128_000  # of each channel
_MOST_OVERLAP_SECONDS = 0.5
_OUTDATED_TAGS = ("DURATION", "BPS", "NUMBER_OF", "_STATISTICS", "ENCODER")


@dataclass(frozen=True)
class Sound:
    blocks: Iterator[np.ndarray]  # (N, channels) as float32
    codec: str
    rate: int
    layout: str
    sample_format: str | None = None


def uncopiable(track: Track, muxer: str, keep: Keep) -> list[str]:
    """The other streams of the track's file that this format cannot hold, in words."""
    found = []
    with open_container(track.path) as source:
        for stream in _others(source, track, muxer, keep):
            try:
                with av.open(io.BytesIO(), "w", format=muxer) as trial:
                    trial.add_stream("libopus" if muxer == "webm" else "aac", rate=48000)
                    _copy_of(stream, trial)
                    trial.start_encoding()
            except (av.FFmpegError, ValueError):
                found.append(
                    f"{stream.codec_context.codec.canonical_name if stream.codec_context else 'unknown'} {stream.type}"
                )
    return found


def write_container(
    file: BinaryIO, muxer: str, sound: Sound, tags: Mapping[str, str], like: Track | None, keep: Keep
) -> None:
    # MP4's edit list, which hides the encoder's padding, counts in the movie's time scale.
    options = {"movie_timescale": str(sound.rate)} if muxer in ("ipod", "mp4", "mov") else {}
    options |= {"rf64": "auto"} if muxer == "wav" else {}
    with (
        open_container(like.path) if like else nullcontext() as source,
        av.open(file, "w", muxer, options=options) as output,
    ):
        if source is None or like is None:
            output.metadata.update(tags)
            for packet in _encoded(sound, _new_track(sound, output), 0.0):
                output.mux(packet)
        else:
            own = {key: value for key, value in source.metadata.items() if keep.metadata and key.lower() not in tags}
            output.metadata.update({**own, **tags})
            _replace_track(source, like, output, sound, keep)


def _replace_track(source: InputContainer, track: Track, output: OutputContainer, sound: Sound, keep: Keep) -> None:
    others, copies = _others(source, track, output.format.name, keep), dict[int, Stream]()
    for stream in sorted([*others, source.streams[track.index]], key=lambda one: one.index):
        copy = copies[stream.index] = _copy_of(stream, output) if stream in others else _new_track(sound, output)
        copy.disposition = stream.disposition
        is_kept = (stream in others or not key.upper().startswith(_OUTDATED_TAGS) for key in stream.metadata)
        copy.metadata.update(tag for tag, keeps in zip(stream.metadata.items(), is_kept, strict=True) if keeps)
    for stream in (one for one in source.streams if _is_dropped(one, output.format.name)):
        part = "a sound track of an unknown kind" if stream.type == "audio" else "the cover art"
        log.warning(f"Leaving out {part} of {track.path}.")
    output.set_chapters(source.chapters())
    # A broadcast's clock may start anywhere.
    zero = (source.start_time or 0) / av.time_base if demuxer_of(source) in ("mpegts", "mpeg") else 0.0
    new = _encoded(sound, cast(av.AudioStream, copies[track.index]), track.origin - zero)
    waiting, last = next(new, None), dict[int, int]()
    timed = [one for one in others if one.type != "attachment"]
    for packet in source.demux(timed) if timed else ():
        if not packet.size:
            continue
        if zero:
            late = round(zero / packet.time_base)
            packet.pts, packet.dts = (None if one is None else one - late for one in (packet.pts, packet.dts))
        if packet.dts is not None and packet.stream.type == "video":
            # A screen recorder may repeat a timestamp, which MP4 refuses.
            if (early := last.get(packet.stream.index, packet.dts - 1) + 1 - packet.dts) > 0:
                if early * packet.time_base > _MOST_OVERLAP_SECONDS:
                    raise UnreadableAudioError(
                        track.path, "its clock starts again midway, as in files that were joined; export it anew"
                    )
                packet.dts += early
                packet.pts = max(packet.pts or 0, packet.dts)
            last[packet.stream.index] = packet.dts
        while waiting is not None and _seconds(waiting) <= _seconds(packet):  # in turn, or the muxer would hold it all
            output.mux(waiting)
            waiting = next(new, None)
        packet.stream = copies[packet.stream.index]
        output.mux(packet)
    while waiting is not None:
        output.mux(waiting)
        waiting = next(new, None)


def _others(source: InputContainer, track: Track, muxer: str, keep: Keep) -> list[Stream]:
    """Data streams are a camera's own, or MP4's form of the chapters. Attachments are the fonts of subtitles."""
    kinds = ("video", "subtitle", *(["audio"] if keep.tracks else []), *(["attachment"] if muxer == "matroska" else []))
    others = [stream for stream in source.streams if stream.type in kinds and stream.index != track.index]
    return [stream for stream in others if not _is_dropped(stream, muxer)]


def _is_dropped(stream: Stream, muxer: str) -> bool:
    """Sound that FFmpeg does not know, as is an iPhone's spatial track, and cover art outside MP4."""
    is_cover = Disposition.attached_pic in stream.disposition
    return (stream.type == "audio" and stream.codec_context is None) or (is_cover and muxer != "mp4")


def _copy_of(stream: Stream, output: OutputContainer) -> Stream:
    # Opaque, or PyAV would look for an encoder of the same name as the decoder.
    copy = output.add_stream_from_template(stream, opaque=True)
    if stream.type == "video" and stream.codec_context.name == "hevc" and output.format.name in ("mp4", "mov"):
        is_tagged = demuxer_of(cast(InputContainer, stream.container)) == "mov"
        copy.codec_context.codec_tag = stream.codec_context.codec_tag if is_tagged else "hvc1"  # Apple plays no hev1
    return copy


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
