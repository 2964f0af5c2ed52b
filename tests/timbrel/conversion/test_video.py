"""Video in, video out, through a voice. `tests/util` has the tests of each container's own ways."""

import av
import numpy as np
import pytest

import timbrel
from tests.helpers import demo_audio, names_in
from tests.videos import RATE, SUBTITLES, coded, cues_of, heard, kinds_of, make_video
from timbrel.cli import main
from util.audio.writer import SYNTHETIC_COMMENT
from util.errors import TimbrelError

FIRST, SECOND = (demo_audio("cori", number).at_level(0.05).at_rate(RATE)[: 2 * RATE] for number in (1, 2))
SOUND = np.concatenate([FIRST, np.zeros(RATE, np.float32), SECOND])
CUES = [(1000, 2000, "Hello")]


def with_tags(output):
    output.metadata.update(title="A day \u51fa", artist="Caf\u00e9 crew")
    output.streams.audio[-1].metadata["language"] = "deu"


def tags_of(path):
    with av.open(path) as opened:
        return {key.lower(): value for key, value in opened.metadata.items()}


def assert_converted_in_sync(after, before):
    """The envelopes match to 15 ms, and the waves do not."""
    after, before = after[::6], before[::6]
    for part in (slice(0, 20000), slice(22000, 39000)):
        first, second = (np.sqrt(np.convolve(one[part] ** 2, np.hanning(160), "same")) for one in (after, before))
        assert abs(np.correlate(first, second[800:-800]).argmax() - 800) / 8000 <= 0.015
        assert abs(np.corrcoef(after[part], before[part])[0, 1]) < 0.3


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
def test_the_sound_is_replaced_in_sync_and_the_picture_is_copied(converter, tmp_path, kind, to, late):
    cues, output = CUES if kind in SUBTITLES else (), tmp_path / f"out.{to}"
    source = make_video(tmp_path / f"in.{kind}", tracks=[SOUND], late=late, cues=cues, more=with_tags)
    converter.convert(source, output, speaker="john")
    assert_converted_in_sync(heard(output), heard(source))
    assert tags_of(output)["comment"] == SYNTHETIC_COMMENT and b" crew" not in output.read_bytes()
    if cues:
        assert coded(output, video=0) == coded(source, video=0) and cues_of(output) == CUES


def test_the_other_track_is_left_out_and_named(converter, tmp_path, caplog):
    source = make_video(tmp_path / "in.mp4", tracks=(SOUND, SOUND), more=with_tags)
    converter.convert(source, output := tmp_path / "out.mp4", speaker="john")
    assert kinds_of(output) == ["video", "audio"] and max(coded(source, audio=1), key=len) not in output.read_bytes()
    assert "Leaving out sound track 2 (aac audio, deu)" in caplog.text


def test_a_track_is_picked_and_the_rest_is_copied_on_request(converter, live_run, tmp_path):
    source = make_video(tmp_path / "in.mkv", tracks=(SOUND, np.roll(SOUND, RATE // 4)), more=with_tags)
    words = [live_run, source, "--speaker", "john", "--track", 2, "--keep-tracks", "--keep-metadata"]
    output = tmp_path / "out.mkv"
    assert not main(["convert", *map(str, words), "-o", str(output)])
    assert coded(output, audio=0) == coded(source, audio=0)
    assert_converted_in_sync(heard(output, 1), heard(source, 1))
    assert (tags_of(output)["title"], tags_of(output)["artist"]) == ("A day \u51fa", "Caf\u00e9 crew")
    with pytest.raises(TimbrelError, match="has 2 sound track"):
        converter.convert(source, tmp_path / "none.mkv", speaker="john", track=3)


@pytest.mark.parametrize(("to", "named"), [("webm", "h264 video"), ("avi", "subrip subtitle")])
def test_a_stream_that_the_format_cannot_hold_is_refused_before_any_work(converter, tmp_path, to, named):
    source, shares = make_video(tmp_path / "in.mkv", tracks=[SOUND], cues=CUES), []
    files = names_in(tmp_path)
    with pytest.raises(TimbrelError, match=named):
        converter.convert(source, tmp_path / f"out.{to}", speaker="john", progress=shares.append)
    assert not any(shares) and names_in(tmp_path) == files
