"""A video's picture and subtitles come through whole and on time, and what its edit list trims does not."""

import os
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
import scipy.signal

from tests.videos import (
    FPS,
    NOISE,
    RATE,
    add_cues,
    box,
    coded,
    cues_of,
    heard,
    make_video,
    remuxed,
    rewrite_boxes,
    seen,
    trim,
)
from util.audio.reader import read_audio
from util.errors import TimbrelError

FRAME = RATE // FPS
SAMPLE_ENTRY = "moov/trak/mdia/minf/stbl/stsd/"
DOLBY_VISION = b"\1\0\x10\x1d\x40" + bytes(19)  # profile 8.4
RPU = b"\x7c\x01\x19\x08\x09"
HDR = "master-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,1):max-cll=1000,400"


def assert_plays(path, spans, track=0, slack=0.003):
    """It shows these spans of the source's frames at a steady rate, each with its own sound."""
    numbers, times = seen(path)
    assert numbers == [number for span in spans for number in range(*span)]
    assert np.diff(times) == pytest.approx(1 / FPS, abs=0.0011)
    assert times[0] < 0.05
    sound, place = heard(path, track), 0
    assert len(sound) / RATE == pytest.approx(len(numbers) / FPS, abs=0.05)
    for start, end in spans:
        match = scipy.signal.correlate(NOISE, sound[place + 2 * FRAME : place + 5 * FRAME], "valid")
        assert match.argmax() / RATE == pytest.approx((start + 2) / FPS, abs=slack)
        place += (end - start) * FRAME


@pytest.mark.parametrize("to", ["mp4", "mov", "mkv", "avi"])
@pytest.mark.parametrize("spans", [[(7, 50)], [(0, 29)], [(23, 38)], [(0, 11), (27, 50)], [(30, 45), (3, 14)]], ids=str)
def test_what_is_trimmed_is_not_in_the_file(tmp_path, spans, to):
    output = remuxed(trim(make_video(tmp_path / "in.mp4"), *spans), to)
    assert_plays(output, spans, slack=0.003 if len(spans) == 1 else 0.022)  # FFmpeg joins sound at whole packets
    assert seen(output, ignore_editlist="1")[0] == seen(output)[0]


@pytest.mark.parametrize(
    ("codec", "to"),
    [("libx265", "mp4"), ("libx265", "mkv"), ("libvpx-vp9", "webm"), ("libsvtav1", "mp4"), ("mpeg4", "mkv")],
)
@pytest.mark.parametrize("span", [(7, 44), (19, 50)], ids=str)
def test_other_codecs_are_trimmed_too(tmp_path, codec, to, span):
    assert_plays(remuxed(trim(make_video(tmp_path / "in.mp4", codec), span), to), [span])
    assert not hasattr(os, "SCHED_FIFO") or os.sched_getscheduler(0) != os.SCHED_FIFO


@pytest.mark.parametrize(("codec", "span"), [("libx264", (20, 40)), ("libx264", (0, 30)), ("libvpx-vp9", (20, 33))])
def test_a_cut_that_nothing_refers_across_keeps_the_very_packets(tmp_path, codec, span, caplog):
    whole = coded(source := make_video(tmp_path / "in.mp4", codec), video=0)
    assert coded(remuxed(trim(source, span), "mkv"), video=0) == whole[slice(*span)]
    assert "encoded anew" not in caplog.text


def test_uncompressed_sound_is_trimmed_in_step(tmp_path):
    assert_plays(remuxed(trim(make_video(tmp_path / "in.mov"), (7, 44)), "mkv"), [(7, 44)])


@pytest.mark.parametrize("to", ["mp4", "mkv"])
def test_a_fragmented_file_is_trimmed(tmp_path, to, caplog):
    with (
        av.open(make_video(tmp_path / "whole.mp4")) as whole,
        av.open(tmp_path / "in.mp4", "w", container_options={"movflags": "frag_keyframe+delay_moov"}) as source,
    ):
        copies = [source.add_stream_from_template(one, opaque=True) for one in whole.streams]
        for packet in (one for one in whole.demux() if one.size):
            early = round(Fraction(17, FPS) / packet.time_base)
            packet.pts, packet.dts, packet.stream = packet.pts - early, packet.dts - early, copies[packet.stream.index]
            source.mux(packet)
    assert_plays(remuxed(tmp_path / "in.mp4", to), [(17, 50)])
    assert read_audio(tmp_path / "in.mp4").seconds == pytest.approx(33 / FPS, abs=0.03) and "short" not in caplog.text


@pytest.mark.parametrize("to", ["mp4", "mkv"])
def test_subtitles_and_kept_tracks_are_trimmed_with_the_picture(tmp_path, to):
    cues = [(0, 200, "Gone"), (300, 600, "Early"), (1000, 1900, "Late"), (1900, 2000, "Gone")]
    source = trim(make_video(tmp_path / "in.mp4", tracks=(NOISE, NOISE), cues=cues), (10, 40))
    output = remuxed(source, to, tracks=True)
    assert_plays(output, [(10, 40)], track=1)
    assert cues_of(output) == [(0, 200, "Early"), (600, 1200, "Late")]
    assert b"Gone" not in output.read_bytes()


def test_subtitles_follow_a_cut_in_the_middle(tmp_path):
    source = make_video(tmp_path / "in.mp4", cues=[(200, 600, "One"), (700, 900, "Gone"), (1000, 1600, "Two")])
    assert cues_of(remuxed(trim(source, (0, 10), (30, 50)), "mp4")) == [(200, 400, "One"), (400, 800, "Two")]


def test_a_damaged_frame_in_a_trimmed_picture_is_skipped(tmp_path):
    source = trim(make_video(tmp_path / "in.mp4"), (7, 50))
    last = coded(source, video=0)[-1]
    source.write_bytes((b"\x7f" + last[1:]).join(source.read_bytes().rsplit(last, 1)))
    assert len(seen(remuxed(source, "mp4"))[0]) == 42


def test_a_trimmed_picture_that_cannot_be_encoded_anew_is_refused(tmp_path):
    source = make_video(tmp_path / "in.mov", "svq1", more=lambda out: setattr(out.streams[0], "pix_fmt", "yuv410p"))
    with pytest.raises(TimbrelError, match="trimmed between keyframes, and its svq1 video"):
        remuxed(trim(source, (3, 50)), "mov")


@pytest.mark.parametrize("to", ["mp4", "mkv", "avi"])
@pytest.mark.parametrize(
    ("kind", "codec"),
    [
        ("avi", "libx264"),
        ("avi", "mpeg4"),
        ("avi", "mpeg2video"),
        ("mp4", None),
        ("mkv", None),
        ("mpg", None),
        ("ts", "libx264"),
    ],
)
def test_b_frames_are_shown_in_order_and_in_sync(tmp_path, kind, codec, to):
    source = make_video(tmp_path / f"in.{kind}", codec)
    with av.open(source) as opened:
        assert opened.streams.video[0].codec_context.has_b_frames
    is_rounded = kind in ("mkv", "mpg", "ts") and to == "avi"  # which can start a picture only at a whole frame
    assert_plays(remuxed(source, to), [(0, 50)], slack=0.021 if is_rounded else 0.003)


@pytest.mark.parametrize("is_trimmed", [False, True])
@pytest.mark.parametrize(
    ("codec", "to"),
    [("libx264", "mp4"), ("libx264", "mov"), ("libx264", "avi"), ("libx264", "mkv"), ("libvpx-vp9", "webm")],
)
def test_the_containers_pixel_aspect_ratio_is_kept(tmp_path, codec, to, is_trimmed):
    source = make_video(tmp_path / "in.mp4", codec)
    entry = SAMPLE_ENTRY + ("avc1" if codec == "libx264" else "vp09")
    rewrite_boxes(source, entry, lambda old: old + box(b"pasp", struct.pack(">II", 3, 2)))
    output = remuxed(trim(source, (7, 50)) if is_trimmed else source, to)
    for path in (output, remuxed(output, "mkv")):
        with av.open(path) as opened:
            assert opened.streams.video[0].sample_aspect_ratio == Fraction(3, 2)
            assert "title" not in opened.streams.video[0].metadata


def first_frame(path):
    with av.open(path) as opened:
        frame = next(opened.decode(video=0))
    colours = (frame.format.name, frame.color_primaries, frame.color_trc, frame.colorspace, frame.color_range)
    return colours, frame.rotation, {kind.name for kind in frame.side_data} - {"SEI_UNREGISTERED"}


@pytest.mark.parametrize("is_trimmed", [False, True])
@pytest.mark.parametrize("to", ["mp4", "mov", "mkv"])
def test_rotation_hdr_dolby_vision_3d_and_360_are_kept(tmp_path, to, is_trimmed):
    def more(output):
        picture = output.streams[0]
        picture.pix_fmt, picture.color_primaries, picture.color_trc, picture.colorspace = "yuv420p10le", 9, 18, 9
        picture.set_display_rotation(0 if to == "mkv" else 90)  # Matroska has one field for that and for 360 degrees

    options = {"x265-params": f"log-level=error:pools=none:{HDR}"}
    source = make_video(tmp_path / "in.mp4", "libx265", options, more=more, alter=lambda data: data + b"\0\0\1" + RPU)
    projection = box(b"proj", box(b"prhd", bytes(16)), box(b"equi", bytes(20)))
    boxes = box(b"dvvC", DOLBY_VISION) + box(b"st3d", b"\0\0\0\0\1") + box(b"sv3d", box(b"svhd", bytes(5)), projection)
    rewrite_boxes(source, SAMPLE_ENTRY + "hev1", lambda old: old + boxes)
    output = remuxed(trim(source, (7, 50)) if is_trimmed else source, to)
    assert {"SPHERICAL", "STEREO3D", "MASTERING_DISPLAY_METADATA", "CONTENT_LIGHT_LEVEL"} <= first_frame(source)[2]
    assert first_frame(output) == first_frame(source)
    assert DOLBY_VISION in output.read_bytes() and all(one.endswith(RPU) for one in coded(output, video=0))


def test_rotation_goes_into_matroska_and_avi_is_refused(tmp_path):
    source = make_video(tmp_path / "in.mp4", more=lambda output: output.streams[0].set_display_rotation(-90))
    assert first_frame(remuxed(source, "mkv"))[1] == -90
    with pytest.raises(TimbrelError, match=r"\.avi cannot hold the rotation .* Choose \.mp4 or \.mov or \.mkv\.$"):
        remuxed(source, "avi")


@pytest.mark.parametrize("to", ["mp4", "mkv", "webm"])
@pytest.mark.parametrize("kind", ["mp4", "mkv", "webm"])
def test_subtitles_become_the_containers_own_kind(tmp_path, kind, to):
    cues = [(200, 700, r"Café\Nau lait"), (1100, 1800, r"{\i1}Bye{\i0}")]
    source = make_video(tmp_path / f"in.{kind}", "libvpx-vp9", cues=cues)
    first, second = cues_of(remuxed(source, to))
    assert first == cues[0] and second[:2] == cues[1][:2] and second[2].startswith(r"{\i1}Bye")


def test_cues_that_overlap_become_lines_in_mp4(tmp_path):
    cues = [(0, 1000, "One"), (0, 500, "Two")]
    source = make_video(tmp_path / "in.mkv", more=lambda output: add_cues(output, "ass", cues))
    assert cues_of(remuxed(source, "mp4")) == [(0, 500, r"Two\NOne"), (500, 1000, "One")]


@pytest.mark.parametrize(
    ("codec", "to", "message"),
    [
        ("libx264", "webm", r"the h264 video of .* Choose \.mp4 or \.mov or \.mkv\.$"),
        ("libvpx-vp9", "avi", r"the subrip subtitle of .* Choose \.mp4 or \.mkv or \.webm\.$"),
    ],
)
def test_a_refusal_advises_only_formats_that_work(tmp_path, codec, to, message):
    with pytest.raises(TimbrelError, match=message):
        remuxed(make_video(tmp_path / "in.mkv", codec, cues=[(0, 500, "Hello")]), to)
