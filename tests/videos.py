"""Building small videos with PyAV, and reading what a player would show of them."""

import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from fractions import Fraction

import av
import numpy as np

from util.audio.reader import AudioReader
from util.audio.remux.metadata import Keep
from util.audio.writer import SYNTHETIC_COMMENT, check_video, output_format, write_blocks

RATE, FPS, SIZE = 48000, 25, 64
NOISE = np.repeat(np.random.default_rng(0).uniform(-0.2, 0.2, RATE // 4), 8).astype(np.float32)  # two seconds
CODECS = {"webm": ("libvpx-vp9", "libopus"), "ts": ("mpeg2video", "mp2"), "mpg": ("mpeg2video", "mp2")}
CODECS |= {"mov": ("libx264", "pcm_s16le"), "avi": ("libx264", "pcm_s16le")}
SUBTITLES = {"mp4": "mov_text", "mov": "mov_text", "mkv": "subrip", "webm": "webvtt"}
_OPTIONS = {
    "libx264": {"x264-params": "keyint=20:scenecut=0:b-adapt=0:bframes=2", "crf": "10"},
    "libx265": {"x265-params": "log-level=error:keyint=20:scenecut=0:b-adapt=0:bframes=2:pools=none", "crf": "10"},
    "mpeg4": {"bf": "2", "g": "20", "qmax": "2"},
    "mpeg2video": {"bf": "2", "g": "20", "qmax": "2"},
    "libvpx-vp9": {"g": "20", "cpu-used": "8"},
}
_HEADER_SIZES = {b"stsd": 8, b"avc1": 78, b"hev1": 78, b"vp09": 78}  # before the boxes within these


def make_video(path, codec=None, options=None, tracks=(NOISE,), late=0.0, cues=(), more=lambda output: (), alter=bytes):
    """Write a video in which the brightness of each frame tells its number, up to 50.

    The sound begins `late` seconds after the picture, and `cues` are (start, end, text) in milliseconds.
    `more(output)` may add tags and streams, and returns their packets. `alter(data)` changes each coded picture.
    """
    kind = path.suffix[1:]
    own_codec, sound_codec = CODECS.get(kind, ("libx264", "aac"))
    codec, count = codec or own_codec, len(tracks[0]) * FPS // RATE
    with av.open(path, "w", container_options={"movie_timescale": str(RATE)}) as output:
        picture = output.add_stream(codec, FPS, {**_OPTIONS.get(codec, {}), **(options or {})}, width=SIZE, height=SIZE)
        sounds = [output.add_stream(sound_codec, rate=RATE, layout="mono") for _ in tracks]
        packets = [*(add_cues(output, SUBTITLES[kind], cues) if cues else ()), *(more(output) or ())]
        with ThreadPoolExecutor(1) as pool:  # or SVT-AV1 would run all later tests at real-time priority, under root
            pool.submit(output.start_encoding).result()
        coded = []
        for number in range(count):
            planes = np.full((picture.height * 3 // 2, picture.width), 128, np.uint8)
            planes[: picture.height] = 20 + 4 * (number % 50)
            frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
            frame.pts = number
            coded += picture.encode(frame)
        for old in [*coded, *picture.encode(None)]:
            packets.append(new := av.Packet(alter(bytes(old))))
            new.stream, new.time_base, new.is_keyframe = picture, old.time_base, old.is_keyframe
            new.pts, new.dts, new.duration = old.pts, old.dts, 1
            if kind == "avi":  # whose first chunk is at zero, or FFmpeg would delay the sound to match
                new.pts, new.dts = None, old.dts - coded[0].dts
        for stream, wave in zip(sounds, tracks, strict=True):
            for start in range(0, len(wave), 1920):
                frame = av.AudioFrame.from_ndarray(wave[None, start : start + 1920], "flt", "mono")
                frame.sample_rate, frame.time_base, frame.pts = RATE, Fraction(1, RATE), round(late * RATE) + start
                packets += stream.encode(frame)
            packets += stream.encode(None)
        output.mux(sorted(packets, key=lambda one: one.dts * one.time_base))
    return path


def add_cues(output, codec, cues, header=b""):
    """Add subtitles and give their packets. `header` is more lines for the [Script Info] of ASS."""
    stream, plain = output.add_stream(codec), av.CodecContext.create("subrip", "r")
    plain.open()
    stream.codec_context.subtitle_header = plain.subtitle_header.replace(b"ScriptType", header + b"ScriptType")
    stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
    packets = []
    for number, (start, end, text) in enumerate(cues):
        event = av.subtitles.subtitle.SubtitleSet.create(f"{number},0,Default,,0,0,0,,{text}".encode(), 0, 0)
        packets.append(timed(stream.codec_context.encode_subtitle(event), stream, start, end))
    return packets


def timed(packet, stream, start, end):
    packet.stream, packet.time_base, packet.is_keyframe = stream, Fraction(1, 1000), True
    packet.pts, packet.dts, packet.duration = start, start, end - start
    return packet


def box(name, *parts):
    return struct.pack(">I4s", 8 + sum(map(len, parts)), name) + b"".join(parts)


def rewrite_boxes(path, route, change):
    """Pass the contents of each box at `route`, such as "moov/trak/edts", through `change`. `moov` must come last."""

    def rewritten(data, names):
        if not names:
            return change(data)
        parts = []
        while data:
            size, name = struct.unpack_from(">I4s", data)
            inside, skipped = data[8:size], _HEADER_SIZES.get(name, 0)
            is_wanted = name.decode("latin-1") == names[0]
            parts.append(
                box(name, inside[:skipped], rewritten(inside[skipped:], names[1:])) if is_wanted else data[:size]
            )
            data = data[size:]
        return b"".join(parts)

    path.write_bytes(rewritten(path.read_bytes(), route.split("/")))
    return path


def trim(path, *spans):
    """Give every track of an MP4 an edit list that plays these spans of frame numbers."""
    with av.open(path) as source:
        scales = iter([stream.time_base.denominator for stream in source.streams])

    def edits(old):
        (first,), scale = struct.unpack_from(">i", old, 20), next(scales)  # which hides the encoder's delay
        rows = [struct.pack(">IiI", (b - a) * RATE // FPS, first + a * scale // FPS, 1 << 16) for a, b in spans]
        return box(b"elst", struct.pack(">II", 0, len(rows)), *rows)

    return rewrite_boxes(path, "moov/trak/edts", edits)


def seen(path, **options):
    """The number of each frame in the order in which they are shown, and their times."""
    with av.open(path, container_options=options) as source:
        frames = [*source.decode(video=0)]
        numbers = [round((frame.to_ndarray(format="yuv420p")[: frame.height].mean() - 20) / 4) for frame in frames]
        if source.format.name == "avi":  # the n-th frame that is shown has the n-th packet's time
            source.seek(0)
            return numbers, [float(one.dts * one.time_base) for one in source.demux(video=0) if one.size]
        return numbers, [frame.time for frame in frames]


def heard(path, track=0):
    """The samples at `RATE` from the first picture on, placed by their timestamps."""
    start, wave, end = seen(path)[1][0], np.zeros(10 * RATE, np.float32), None
    with av.open(path) as source:
        resampler = av.AudioResampler("flt", "mono", RATE)
        for frame in (new for old in source.decode(audio=track) for new in resampler.resample(old)):
            place = round((frame.time - start + 1) * RATE)
            place = end if end and abs(place - end) < RATE // 500 else place  # Matroska rounds to milliseconds
            wave[place : (end := place + frame.samples)] = frame.to_ndarray()[0]
    return wave[RATE:end]


def cues_of(path):
    """Each subtitle's start and end in milliseconds from the first picture, and its text."""
    zero, found = seen(path)[1][0], []
    with av.open(path) as source:
        for packet in source.demux(subtitles=0):
            for one in packet.decode() if packet.size else ():
                start, length = packet.pts * packet.time_base - zero, packet.duration * packet.time_base
                found.append((round(1000 * start), round(1000 * (start + length)), one.ass.decode().split(",", 8)[8]))
    return found


def coded(path, **stream):
    """The bytes of each packet of a stream, such as `video=0`."""
    with av.open(path) as source:
        return [bytes(packet) for packet in source.demux(**stream) if packet.size]


def kinds_of(path):
    with av.open(path) as source:
        return [stream.type for stream in source.streams]


def remuxed(source, to, **keep):
    """Write the source beside itself in the format `to`, as a conversion that leaves the sound alone would."""
    path = source.with_name(f"{source.name}.{to}")
    with closing(AudioReader(source)) as reader:
        track = reader.track
        if output_format(path).holds_video:
            check_video(path, track, Keep(**keep))
        write_blocks(path, reader.blocks(), RATE, 1, SYNTHETIC_COMMENT, True, track.channels, None, track, Keep(**keep))
    return path
