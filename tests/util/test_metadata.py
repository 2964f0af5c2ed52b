"""No byte of an output tells who spoke, where or when, unless the user asks to keep that."""

from fractions import Fraction

import av
import numpy as np
import pytest

from tests.videos import NOISE, add_cues, coded, cues_of, kinds_of, make_video, remuxed, seen, timed
from util.audio.writer import OUTPUT_FORMATS, SYNTHETIC_COMMENT, is_tagged_synthetic

FONT = b"\0\1\0\0 glyphs"
TAGS = {"title": "SECRET \u51fa", "artist": "SECRET", "comment": "SECRET", "genre": "SECRET"}
TAGS |= {"location": "+48.8584+002.2945/", "creation_time": "2026-03-04T05:06:07.000000Z"}


def tag_everything(output):
    output.metadata.update(TAGS)
    packets = []
    if output.format.name == "mp4":
        output.metadata["timecode"] = "05:06:07:08"
        packets.append(timed(av.Packet(b"SECRET GPS5"), output.add_data_stream("bin_data"), 0, 1000))
        cover = output.add_stream("png", width=8, height=8, pix_fmt="rgb24")
        cover.disposition = av.stream.Disposition.attached_pic
        image = bytes(cover.encode(av.VideoFrame(8, 8, "rgb24"))[0])
        packets.append(timed(av.Packet(image + b"SECRET cover"), cover, 0, 40))
    for stream in output.streams:
        stream.metadata.update(title="SECRET", handler_name="SECRET", language="fra")
    if output.format.name == "matroska":
        packets += add_cues(output, "ass", [(0, 500, "Hello")], b"Original Script: SECRET\n")
        output.add_attachment("SECRET.ttf", "font/ttf", FONT)
        output.add_attachment("notes.xmp", "application/rdf+xml", b"SECRET notes")
    chapter = {"id": 1, "start": 0, "end": 2, "time_base": Fraction(1), "metadata": {"title": "SECRET chapter"}}
    output.set_chapters([chapter])
    return packets


def tags_of(path):
    with av.open(path) as opened:
        parts = (opened.metadata, *(one.metadata for one in opened.streams))
        return [{key.lower(): value for key, value in part.items()} for part in parts]


@pytest.mark.parametrize("kind", ["mp4", "mkv"])
@pytest.mark.parametrize("to", [suffix[1:] for suffix in OUTPUT_FORMATS])
def test_only_the_synthetic_tag_is_written(tmp_path, kind, to):
    codec = "libvpx-vp9" if to == "webm" else None
    source = make_video(tmp_path / f"in.{kind}", codec, more=tag_everything)
    if (kind, to) == ("mkv", "avi"):  # which holds no subtitles
        source = remuxed(make_video(tmp_path / "in.mp4", more=tag_everything), "mkv", metadata=True)
    output = remuxed(source, to)
    assert b"SECRET" in source.read_bytes() and b"SECRET" not in output.read_bytes()
    assert is_tagged_synthetic(output) and kinds_of(output).count("video") <= 1
    for tags in tags_of(output):
        assert not {"creation_time", "location", "timecode"} & set(tags)


def test_what_playback_needs_stays(tmp_path):
    output = remuxed(make_video(tmp_path / "in.mkv", more=tag_everything), "mkv")
    with av.open(output) as opened:
        assert [one.data for one in opened.streams.attachments] == [FONT]
        assert [one["metadata"] for one in opened.chapters()] == [{"title": "Chapter 1"}]
        assert opened.streams.audio[0].language == "fra"
        assert b"Style: Default,Arial" in opened.streams.subtitles[0].codec_context.extradata
    assert cues_of(output) == [(0, 500, "Hello")]


@pytest.mark.parametrize(
    ("kind", "to", "kept"),
    [
        ("mp4", "mp4", [b"SECRET GPS5", b"SECRET cover", b"tmcd"]),
        ("mp4", "mkv", [b"SECRET cover", b"05:06:07:08"]),
        ("mkv", "mkv", [b"SECRET notes", b"SECRET.ttf", b"Original Script: SECRET"]),
    ],
)
def test_the_rest_is_kept_on_request(tmp_path, kind, to, kept):
    output = remuxed(make_video(tmp_path / f"in.{kind}", more=tag_everything), to, metadata=True)
    assert [part for part in (*kept, b"SECRET chapter") if part not in output.read_bytes()] == []
    assert tags_of(output)[0].items() >= {**TAGS, "comment": SYNTHETIC_COMMENT}.items()


@pytest.mark.parametrize("to", ["wav", "flac", "mp3", "ogg", "m4a"])
def test_audio_keeps_its_tags_on_request(tmp_path, to):
    output = remuxed(make_video(tmp_path / "in.mkv", more=tag_everything), to, metadata=True)
    tags = tags_of(remuxed(output, "flac", metadata=True))[0]
    assert (tags["title"], tags["genre"], tags["comment"]) == (TAGS["title"], "SECRET", SYNTHETIC_COMMENT)


def test_apples_own_tags_are_kept_only_on_request(tmp_path):
    apple = {"com.apple.quicktime.model": "SECRET"}

    def more(output):
        output.container_options["movflags"] = "use_metadata_tags"
        output.metadata.update(apple)

    source = make_video(tmp_path / "in.mov", more=more)
    assert b"SECRET" not in remuxed(source, "mov").read_bytes()
    assert tags_of(remuxed(source, "mov", metadata=True))[0].items() >= {**apple, "comment": SYNTHETIC_COMMENT}.items()


NOTE = b"\5\x1c" + b"0123456789abcdef" + b"SECRET\0\0\3\0day"  # an SEI message of user data
LIGHT = b"\x90\4\3\xe8\1\x90"  # one that playback needs


@pytest.mark.parametrize(
    ("kind", "codec", "alter"),
    [
        ("mp4", "libx264", lambda data: b"\0\0\0\1\6" + NOTE + LIGHT + b"\x80" + data),
        ("avi", "libx264", lambda data: b"\0\0\0\1\6" + LIGHT + NOTE + b"\x80" + data),
        ("mov", "libx265", lambda data: b"\0\0\0\1\x4e\1" + NOTE + LIGHT + b"\x80" + data),
        ("avi", "mjpeg", lambda data: data[:2] + b"\xff\xe1\0\x0eExif\0\0SECRET" + data[2:]),
    ],
)
def test_a_cameras_notes_within_the_picture_go(tmp_path, kind, codec, alter):
    options = {"strict": "unofficial", "qmax": "2"} if codec == "mjpeg" else None
    source = make_video(tmp_path / f"in.{kind}", codec, options, alter=alter)
    assert b"SECRET" in remuxed(source, kind, metadata=True).read_bytes()
    output = remuxed(source, kind)
    assert b"SECRET" not in output.read_bytes() and seen(output)[0] == [*range(50)]
    assert codec == "mjpeg" or all(LIGHT + b"\x80" in one for one in coded(output, video=0))


def test_a_cameras_exif_in_the_header_of_motion_jpeg_goes(tmp_path):
    def more(output):
        output.streams[0].codec_context.extradata = b"AVIF\0\0\0\0SECRET"

    source = make_video(tmp_path / "in.avi", "mjpeg", {"strict": "unofficial"}, more=more)
    assert b"SECRET" in source.read_bytes() and b"SECRET" not in remuxed(source, "avi").read_bytes()


@pytest.mark.parametrize(
    ("text", "is_log"),
    [
        ("F/2.8, SS 141, ISO 110, EV 0, GPS (2.2945, 48.8584, 15), D 80.10m", True),
        ("[latitude: 48.8584] [longitude: 2.2945]", True),
        ("$GPRMC,050607,A,4851.504,N,00217.670,E", True),
        ("2026-03-04 05:06:07", True),
        ("The GPS says that we get home at 10:30.", False),
    ],
)
def test_subtitles_that_log_a_camera_go(tmp_path, text, is_log, caplog):
    source = make_video(tmp_path / "in.mp4", cues=[(0, 1000, text), (1000, 2000, text)])
    assert ("subtitle" not in kinds_of(remuxed(source, "mp4"))) == is_log == ("--keep-metadata" in caplog.text)
    assert cues_of(remuxed(source, "mkv", metadata=True)) == cues_of(source)


def test_the_sound_and_date_within_dv_frames_go(tmp_path):
    wave = (NOISE[:19200].repeat(2) * 32767).astype(np.int16)
    with av.open(tmp_path / "in.dv", "w") as output:
        output.metadata["creation_time"] = TAGS["creation_time"]
        picture = output.add_stream("dvvideo", 25, width=720, height=576)
        sound = output.add_stream("pcm_s16le", 48000, layout="stereo")
        for number, part in enumerate(wave.reshape(10, 1, -1)):
            frame = av.AudioFrame.from_ndarray(part, "s16", "stereo")
            frame.sample_rate, frame.pts = 48000, 1920 * number
            image = av.VideoFrame.from_ndarray(np.full((864, 720), 20 + 4 * number, np.uint8), "yuv420p")
            output.mux([*picture.encode(image), *sound.encode(frame)])
    date = b"\x62\xff\xc4\x03\x26"
    frames = b"".join(coded(tmp_path / "in.dv", video=0))
    assert date in frames and "audio" in kinds_of(tmp_path / "in.dv")
    (tmp_path / "frames.dv").write_bytes(frames := b"".join(coded(remuxed(tmp_path / "in.dv", "avi"), video=0)))
    blocks = np.frombuffer(frames, np.uint8).reshape(-1, 80)
    assert date not in frames and np.ptp(blocks[blocks[:, 0] >> 5 == 3, 3:]) == 0
    assert seen(tmp_path / "frames.dv")[0] == [*range(10)]
