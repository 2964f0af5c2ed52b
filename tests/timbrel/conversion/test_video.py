"""Video in, video out. PyAV builds the files, and FFmpeg's own programs read the results."""

import json
import shutil
import subprocess
from fractions import Fraction

import av
import numpy as np
import pytest

import timbrel
from tests.helpers import demo_audio, names_in
from util.audio.writer import SYNTHETIC_COMMENT
from util.errors import TimbrelError

pytestmark = pytest.mark.skipif(not shutil.which("ffprobe"), reason="needs ffprobe")

RATE = 48000
CODECS = {
    "mp4": ("mpeg4", "aac"),
    "mov": ("mpeg4", "pcm_s16le"),
    "mkv": ("mpeg4", "aac"),
    "webm": ("libvpx", "libopus"),
}
CODECS["ts"] = ("mpeg2video", "mp2")
SUBTITLES = {"mp4": "mov_text", "mov": "mov_text", "mkv": "srt", "webm": "webvtt"}
FIRST, SECOND = (demo_audio("cori", number).at_level(0.05).at_rate(RATE)[: 2 * RATE] for number in (1, 2))
SOUND = np.concatenate([FIRST, np.zeros(RATE, np.float32), SECOND])


def ffmpeg(*words):
    return subprocess.run(["ffmpeg", "-v", "error", *map(str, words)], check=True, capture_output=True).stdout


def probed(path):
    words = ["ffprobe", "-v", "error", "-of", "json", "-show_format", "-show_streams", "-show_chapters", path]
    return json.loads(subprocess.run(words, check=True, capture_output=True).stdout)


def make_video(path, late=0.0, tracks=(SOUND,)):
    """With subtitles, chapters and tags. The sound begins `late` seconds after the picture."""
    kind = path.suffix[1:]
    plain = path.with_stem("plain") if kind in SUBTITLES else path
    with av.open(plain, "w") as output:
        output.metadata.update(title="A day \u51fa", artist="Caf\u00e9 crew")
        picture = output.add_stream(CODECS[kind][0], rate=25, width=32, height=32)
        sounds = [output.add_stream(CODECS[kind][1], rate=RATE, layout="mono") for _ in tracks]
        for number in range(125):
            frame = av.VideoFrame.from_ndarray(np.full((32, 32, 3), number, np.uint8))
            frame.pts = number
            output.mux(picture.encode(frame))
            for stream, wave in zip(sounds, tracks, strict=True):
                frame = av.AudioFrame.from_ndarray(wave.reshape(125, 1, -1)[number], "flt", "mono")
                frame.sample_rate, frame.time_base, frame.pts = (
                    RATE,
                    Fraction(1, RATE),
                    round(late * RATE) + 1920 * number,
                )
                output.mux(stream.encode(frame))
        for stream in (picture, *sounds):
            output.mux(stream.encode(None))
    if kind in SUBTITLES:
        path.with_suffix(".srt").write_text("1\n00:00:01,000 --> 00:00:02,000\nHello\n")
        chapters = (f"[CHAPTER]\nTIMEBASE=1/1\nSTART={n}\nEND={n + 2}\ntitle=Part {n}\n" for n in (0, 2))
        path.with_suffix(".txt").write_text(";FFMETADATA1\n" + "".join(chapters))
        inputs = ["-i", plain, "-i", path.with_suffix(".srt"), "-i", path.with_suffix(".txt"), "-copyts"]
        ffmpeg(*inputs, "-map", 0, "-map", 1, "-map_chapters", 2, "-c", "copy", "-c:s", SUBTITLES[kind], path)
    return path


def packets(path, stream):
    return ffmpeg("-i", path, "-map", f"0:{stream}", "-c", "copy", "-f", "md5", "-")


def heard(path, track=0):
    """At 8 kHz, from the first picture on."""
    start = float(next(one for one in probed(path)["streams"] if one["codec_type"] == "video")["start_time"])
    timed = f"asetpts=PTS-{start}/TB,aresample=8000:async=1:min_hard_comp=0.002:first_pts=0"
    return np.frombuffer(
        ffmpeg("-copyts", "-i", path, "-map", f"0:a:{track}", "-af", timed, "-ac", 1, "-f", "f32le", "-"), "<f4"
    )


def lateness(found, expected):
    """In seconds, by their envelopes."""
    first, second = (np.sqrt(np.convolve(np.square(one), np.hanning(160), "same")) for one in (found, expected))
    return (np.correlate(first, second[800:-800]).argmax() - 800) / 8000


@pytest.fixture(scope="module")
def converter(live_run):
    return timbrel.Converter(live_run)


@pytest.mark.parametrize(
    ("kind", "to", "late"),
    [
        ("mp4", "mp4", 0),
        ("mp4", "mp4", 0.3),
        ("mov", "mov", 0),
        ("mkv", "mkv", 0.3),
        ("webm", "webm", 0),
        ("ts", "mp4", 0.3),
    ],
)
def test_the_sound_is_replaced_in_sync_and_all_else_is_kept(converter, tmp_path, kind, to, late):
    source, output = make_video(tmp_path / f"in.{kind}", late), tmp_path / f"out.{to}"
    converter.convert(source, output, speaker="john", keep_metadata=True)
    before, after = heard(source), heard(output)
    for part in (slice(0, 20000), slice(22000, 39000)):
        assert (
            abs(lateness(after[part], before[part])) <= 0.015
            and abs(np.corrcoef(after[part], before[part])[0, 1]) < 0.3
        )
    tags = {key.lower(): value for key, value in probed(output)["format"]["tags"].items()}
    assert tags["comment"] == SYNTHETIC_COMMENT
    if kind in SUBTITLES:
        assert (tags["title"], tags["artist"]) == ("A day \u51fa", "Caf\u00e9 crew")
        assert packets(output, "v") == packets(source, "v")
        assert b"Hello" in (text := ffmpeg("-copyts", "-i", output, "-f", "srt", "-"))
        assert text == ffmpeg("-copyts", "-i", source, "-f", "srt", "-")
        chapters = [
            [(float(one["start_time"]), one["tags"]["title"]) for one in probed(path)["chapters"]]
            for path in (source, output)
        ]
        assert chapters[0] == chapters[1] and len(chapters[0]) == 2


def test_a_track_is_picked_and_the_other_is_copied(converter, tmp_path):
    source = make_video(tmp_path / "in.mkv", tracks=(SOUND, np.roll(SOUND, RATE)))
    converter.convert(source, tmp_path / "out.mkv", speaker="john", track=2, keep_tracks=True)
    assert packets(tmp_path / "out.mkv", "a:0") == packets(source, "a:0")
    before, after = heard(source, 1)[:39000], heard(tmp_path / "out.mkv", 1)[:39000]
    assert abs(lateness(after, before)) <= 0.015 and abs(np.corrcoef(after, before)[0, 1]) < 0.3
    with pytest.raises(TimbrelError, match="has 2 sound track"):
        converter.convert(source, tmp_path / "none.mkv", speaker="john", track=3)


def test_a_phones_rotation_is_kept(converter, tmp_path):
    ffmpeg("-i", make_video(tmp_path / "a.mp4"), "-c", "copy", "-sn", "-metadata:s:v", "rotate=90", tmp_path / "in.mp4")
    converter.convert(tmp_path / "in.mp4", tmp_path / "out.mp4", speaker="john")
    turns = [probed(tmp_path / name)["streams"][0].get("side_data_list") for name in ("in.mp4", "out.mp4")]
    assert turns[0] == turns[1]


@pytest.mark.parametrize(("kind", "to", "named"), [("mp4", "webm", "mpeg4 video"), ("mkv", "mp4", "subrip subtitle")])
def test_a_stream_that_the_format_cannot_hold_is_refused_before_any_work(converter, tmp_path, kind, to, named):
    source, shares = make_video(tmp_path / f"in.{kind}"), []
    files = names_in(tmp_path)
    with pytest.raises(TimbrelError, match=named):
        converter.convert(source, tmp_path / f"out.{to}", speaker="john", progress=shares.append)
    assert not any(shares) and names_in(tmp_path) == files


@pytest.mark.parametrize("name", ["a.flac", "a.mp3", "a.m4a"])
def test_audio_keeps_the_title_too(converter, tmp_path, name):
    converter.convert(make_video(tmp_path / "in.mkv"), tmp_path / name, speaker="john", keep_metadata=True)
    found = probed(tmp_path / name)
    assert {key.lower(): value for key, value in found["format"]["tags"].items()}["title"] == "A day \u51fa"
    assert [one["codec_type"] for one in found["streams"]] == ["audio"]
