"""Decoding a file's sound track with FFmpeg, as one stream of samples that keeps its time."""

import math
import mmap
import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import chain, groupby, islice
from pathlib import Path
from typing import cast

import av
import numpy as np
from av.container import Container, InputContainer
from av.stream import Discard, Disposition, Stream

from util.audio.channels import Speakers, speakers_of
from util.audio.streams import resampled
from util.errors import TimbrelError

BLOCK = 65536  # samples
# Playlist formats are left out: they would have FFmpeg open whatever they point at.
_DEMUXERS = (
    "mov,matroska,asf,avi,mpeg,mpegts,flv,mxf,nut,rm,dv,ogg,mp3,aac,loas,ac3,eac3,dts,truehd,amr,flac,wv,ape,tta,tak,"
    "mpc,mpc8,shn,oma,dsf,iff,wav,w64,aiff,caf,au,nistsphere,voc,ircam,pvf,avr,sds,wve,sox"
)
_EXACT_DEMUXERS = ("wav", "w64", "aiff", "au", "flac")  # with a lossless codec, their timestamps count samples
_DEMUXERS_WITH_A_LENGTH = ("flac", "mov")  # others may estimate it
# Only these demuxers have true timestamps. The others guess them.
_TIMED_DEMUXERS = ("mov", "matroska", "asf", "avi", "mpeg", "mpegts", "flv", "mxf", "nut", "ogg", "flac")
_OGG_LINK, _FLAC_START = b"OggS\0\2", b"fLaC\0\0\0\x22"
_SLACK_SECONDS = 0.5
_TAGS = (b"ID3", b"TAG", b"APETAGEX")  # which stand between the frames of MP3 files that have been joined
_JITTER_SECONDS = 0.03  # of timestamps, which many muxers round or take from a clock
_JITTER_BESIDE_A_PICTURE = 0.015  # less than one lost packet
_LONGEST_OVERLAP, _LONGEST_BROADCAST_GAP = 1.0, 10.0  # seconds; past these, the clock has been reset
_MOST_SILENCE_SECONDS = 3600  # or a small file could stand for years
_MOST_BAD_SHARE, _FEW_PACKETS, _MANY_PACKETS = 0.25, 3, 1000
_NAMED_PLACES = 5
_DAMAGED = "it is damaged, or not audio; export it again as WAV or FLAC"

Part = av.AudioFrame | float  # a number is that many seconds of silence


class UnreadableAudioError(TimbrelError):
    def __init__(self, path: Path, reason: str, kind: str = "unreadable") -> None:
        super().__init__(f"Cannot use {path}: {reason}.")
        self.reason, self.kind = reason, kind


class _SeekError(Exception):
    pass


class Track:
    """A file's default sound track, or track `number` from 1, at the rate and channel count with which it begins.

    The attributes are known once `blocks` has given its first block.
    """

    def __init__(self, path: Path, number: int | None = None) -> None:
        self.path, self._number = path, number
        self.index = 0  # among all of the file's streams
        self.rate = self.channels = 0
        self.stated_seconds: float | None = None  # as the header has it
        self.can_seek = False
        self.speakers: Speakers = ()
        self._choice = ""
        self._silenced: dict[float, float] = {}  # the start and length in seconds of each part that is lost
        self._lost_from: float | None = None
        self._has_failed = False
        self.origin = 0.0  # the timestamp of sample 0, in seconds
        self._start = 0  # the sample with which the current pass began

    @property
    def centre(self) -> int | None:
        """The index of the front centre channel, which in surround sound has the dialogue, or None."""
        return self.speakers.index("FC") if self.channels > 1 and "FC" in self.speakers else None

    def notices(self, span: tuple[float, float] = (0, math.inf)) -> dict[str, str]:
        """Return by kind what the user should know about this span of seconds, once it has been read."""
        lost = sorted(one for one in self._silenced.items() if one[0] < span[1] and sum(one) >= span[0])
        places = [f"{length:.2f} s at {start:.2f} s" for start, length in lost]
        more = f" and {len(places) - _NAMED_PLACES} more places" if len(places) > _NAMED_PLACES else ""
        found = {"several sound tracks": self._choice} if self._choice else {}
        if places:
            found["damage"] = f"silence replaces damaged or missing audio: {', '.join(places[:_NAMED_PLACES])}{more}"
        if self._lost_from is not None and self._lost_from < span[1]:
            found["early end"] = f"it is cut short, or cannot be decoded after {self._lost_from:.2f} s"
        return found

    def blocks(self, wanted: int = 0) -> Generator[tuple[int, np.ndarray], None, None]:
        """Yield float32 blocks (N, channels), each with its first sample's index, from sample `wanted` or earlier."""
        try:
            with (
                open_container(self.path) as container,
                closing(self._frames(container, self._choose(container), wanted)) as frames,
            ):
                start = None
                for block in self._as_samples(frames):
                    start = self._start if start is None else start
                    yield start, block
                    start += len(block)
        except _SeekError:  # FFmpeg's search fails near the end of some FLAC files
            yield from self.blocks(wanted * 9 // 10 - self.rate)
        except (av.FFmpegError, ValueError, OSError) as error:
            raise UnreadableAudioError(self.path, _DAMAGED) from error

    def _choose(self, container: InputContainer) -> av.AudioStream:
        if not (tracks := [one for one in container.streams.audio if one.codec_context is not None]):
            raise UnreadableAudioError(self.path, "it has no sound track")
        track = next((one for one in tracks if Disposition.default in one.disposition), tracks[0])
        count = len(container.streams.audio)
        if self._number is not None:
            if not 1 <= self._number <= count or (track := container.streams.audio[self._number - 1]) not in tracks:
                raise UnreadableAudioError(
                    self.path, f"it has {count} sound track(s), and none to read as track {self._number}"
                )
        elif count > 1:
            why = "the default" if Disposition.default in track.disposition else "as none is the default"
            self._choice = f"track {container.streams.audio.index(track) + 1} of {count} is used, {why}"
        self.index = track.index
        self.stated_seconds = container.duration and container.duration / av.time_base
        self.can_seek = demuxer_of(container) in _EXACT_DEMUXERS and track.codec_context.name.startswith(
            ("pcm", "flac")
        )
        return track

    def _frames(self, container: InputContainer, track: av.AudioStream, wanted: int) -> Generator[Part, None, None]:
        """Yield frames, with silence wherever some are damaged or their timestamps leave a gap."""
        seeks = wanted > 0 and self.can_seek and self._seek(container, track, wanted / self.rate)
        is_timed, picture = demuxer_of(container) in _TIMED_DEMUXERS, picture_start(container)
        jitter = _JITTER_SECONDS if picture is None else _JITTER_BESIDE_A_PICTURE
        longest_gap = _LONGEST_BROADCAST_GAP if demuxer_of(container) in ("mpegts", "mpeg") else math.inf
        self._start, origin, position, silence = 0, self.origin if seeks else None, 0.0, 0.0
        for part in self._decoded(container, track):
            if isinstance(part, float):
                self._note_silence(position, part)
                gap = part
            elif part.time is None or not (is_timed or seeks):
                gap = 0.0
            elif origin is None:  # in a video, the sound may start after the picture
                origin = self.origin = min(part.time - position, math.inf if picture is None else picture)
                gap = part.time - origin - position
            elif seeks and not position:
                position, gap = part.time - origin, 0.0
                self._start = round(position * part.sample_rate)
            elif jitter < (gap := part.time - origin - position) < longest_gap:
                self._note_silence(position, gap)
            elif abs(gap) <= jitter:
                gap = 0.0
            elif picture is not None and -_LONGEST_OVERLAP < gap < 0:
                if -gap > _seconds(part) / 2:
                    continue  # sound that runs slow would fall behind the picture
                gap = 0.0
            else:  # the clock has been reset, as where two files are joined
                origin, gap = part.time - position, 0.0
            if (silence := silence + gap) > _MOST_SILENCE_SECONDS:
                raise UnreadableAudioError(
                    self.path, "its timestamps leave over an hour without sound; export it again"
                )
            if gap:
                yield gap
            position += gap
            if not isinstance(part, float):
                yield part
                position += _seconds(part)
        # The length of a fragmented MP4 includes what its edit list trims, which FFmpeg gives times before zero.
        trimmed = sum(max(-one.timestamp, 0) for one in islice(track.index_entries, 1) if not one.is_discard)
        stated = track.duration and track.time_base and float((track.duration - trimmed) * track.time_base)
        is_short = demuxer_of(container) in _DEMUXERS_WITH_A_LENGTH and position < (stated or 0) - _SLACK_SECONDS
        if position and (is_short or self._has_failed):
            self._lost_from = position

    def _decoded(self, container: InputContainer, track: av.AudioStream) -> Iterator[Part]:
        """Yield frames, and the length in seconds of each run of packets that cannot be decoded."""
        good = bad = 0
        run, is_tag = list[float](), False
        for packet in self._packets(container, track):
            try:
                frames = [frame for frame in packet.decode() if isinstance(frame, av.AudioFrame)]
            except av.FFmpegError:
                if not (is_tag := is_tag or bytes(packet).startswith(_TAGS)):
                    run.append(float((packet.duration or 0) * packet.time_base))
                    if (bad := bad + 1) > max(good, _MANY_PACKETS):
                        break
                continue
            if frames:
                yield from [sum(run), *frames] if run else frames
                good, run, is_tag = good + 1, [], False
        if bad > max(_MOST_BAD_SHARE * (good + bad), _FEW_PACKETS) or (bad and not good):
            raise UnreadableAudioError(self.path, _DAMAGED)
        if len(run) > 1:  # a single one is what is left of a packet where the recording was stopped
            yield sum(run)

    def _packets(self, container: InputContainer, track: av.AudioStream) -> Iterator[av.Packet]:
        """Yield the track's packets. A chained Ogg is opened anew where its format changes, as FFmpeg stops there."""
        reached = 0
        with ExitStack() as link:
            while True:
                try:
                    for packet in container.demux(track):
                        reached = packet.pos or reached
                        yield packet
                    return
                except IndexError:  # PyAV's answer to a stream that has appeared on the way, once all is read
                    return
                except av.FFmpegError:
                    yield _end_of(track)
                    if demuxer_of(container) != "ogg" or (reached := self._find(_OGG_LINK, reached + 1)) < 0:
                        self._has_failed = True
                        return
                link.close()
                container = link.enter_context(open_container(self.path, reached))
                track = self._choose(container)

    def _seek(self, container: InputContainer, track: av.AudioStream, seconds: float) -> bool:
        """Seek, and tell whether it has moved. Joined FLAC files cannot, since the timestamps restart in each."""
        if demuxer_of(container) == "flac" and self._find(_FLAC_START, 1) > 0:
            return False
        assert track.time_base is not None
        seconds = min(seconds, (self.stated_seconds or 0) - _SLACK_SECONDS)
        if seconds > 0:
            try:
                container.seek(int((self.origin + seconds) / track.time_base), stream=track)
            except av.FFmpegError as error:
                raise _SeekError from error
        return seconds > 0

    def _find(self, marker: bytes, start: int) -> int:
        with self.path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
            return contents.find(marker, start)

    def _note_silence(self, start: float, seconds: float) -> None:
        self._silenced[round(start, 2)] = seconds

    def _as_samples(self, parts: Iterator[Part]) -> Iterator[np.ndarray]:
        owed = 0.0  # seconds of silence, which wait for a frame to tell the rate
        for form, run in groupby(parts, _form_of):
            if form is None:
                owed = sum(cast(Iterator[float], run))
                continue
            rate, layout, _ = form
            channels = layout.nb_channels
            if not self.rate:
                self.rate, self.channels, self.speakers = rate, channels, speakers_of(layout)
            yield from self._silence(owed)
            owed, blocks = 0.0, _as_floats(cast(Iterator[av.AudioFrame], run), channels)
            if channels != self.channels:
                blocks = (block.mean(axis=1, keepdims=True).repeat(self.channels, axis=1) for block in blocks)
            yield from filter(len, resampled(blocks, rate, self.rate, self.channels))
        yield from self._silence(owed)

    def _silence(self, seconds: float) -> Iterator[np.ndarray]:
        for left in range(round(seconds * self.rate), 0, -BLOCK):
            yield np.zeros((min(left, BLOCK), self.channels), np.float32)


def open_container(path: Path, skipped_bytes: int = 0, is_edited: bool = True) -> InputContainer:
    """Open a file for reading. Unless it `is_edited`, an MP4 is read as if it had no edit lists."""
    options = {"format_whitelist": _DEMUXERS, "protocol_whitelist": "file", "skip_initial_bytes": str(skipped_bytes)}
    options |= {} if is_edited else {"ignore_editlist": "1"}
    with path.open("rb") as file:
        if file.read(4) == b"RIFF" and file.read(8)[4:] == b"WAVE":  # its header says all, and probing is slow
            options |= {"max_probe_packets": "1", "analyzeduration": "1", "max_size": "16384"}
    return av.open(f"file:{os.path.abspath(path)}", container_options=options, metadata_errors="replace")


def packets_of(container: InputContainer, streams: Sequence[Stream]) -> Iterator[av.Packet]:
    """Yield the packets of these streams that hold data. The container reads no other streams from then on."""
    for stream in container.streams:
        stream.discard = Discard.default if stream in streams else Discard.all
    with suppress(IndexError):  # PyAV's answer to a stream that has appeared on the way, once all is read
        yield from (packet for packet in (container.demux(list(streams)) if streams else ()) if packet.size)


def demuxer_of(container: Container) -> str:
    return container.format.name.partition(",")[0]


def picture_start(container: InputContainer) -> float | None:
    """Return when the picture starts in seconds, or None if there is none. Cover art does not count."""
    for stream in container.streams.video:
        if Disposition.attached_pic not in stream.disposition and stream.time_base:
            start = float((stream.start_time or 0) * stream.time_base)
            return max(start, 0.0) if demuxer_of(container) == "mov" else start  # what is earlier has been trimmed
    return None


def _end_of(track: av.AudioStream) -> av.Packet:
    """Return the empty packet that makes the decoder give up the frames that it still holds."""
    packet = av.Packet()
    packet.stream = track
    return packet


def _seconds(frame: av.AudioFrame) -> float:
    return frame.samples / frame.sample_rate


def _form_of(part: Part) -> tuple[int, av.AudioLayout, str] | None:
    if isinstance(part, float):
        return None
    return part.sample_rate, part.layout, part.format.name


def _as_floats(frames: Iterator[av.AudioFrame], channels: int) -> Iterator[np.ndarray]:
    converter = av.AudioResampler(format="flt", frame_size=BLOCK)
    for frame in chain(frames, [None]):
        if frame is not None:
            frame.pts = None  # `_frames` has already applied the timestamps
        yield from (block.to_ndarray().reshape(-1, channels) for block in converter.resample(frame))
