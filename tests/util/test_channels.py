"""Each channel reaches its own loudspeaker. Its tone tells which channel it was."""

import av
import numpy as np
import pytest
import soundfile

from util.audio.reader import AudioReader
from util.audio.writer import OUTPUT_FORMATS, SYNTHETIC_COMMENT, is_tagged_synthetic, write_blocks

RATE = 48000
NAMES = [one.name for one in av.AudioLayout("0x3ffff").channels]
HZ = {name: 40 + 8 * number for number, name in enumerate(NAMES)}  # low enough for an LFE channel
SURROUND = [suffix for suffix in OUTPUT_FORMATS if suffix not in (".mp3", ".aif")]


def tones(names, level=0.1):
    hz = np.array([HZ[name] for name in names])
    return (level * np.sin(2 * np.pi * hz * np.arange(RATE // 2)[:, None] / RATE)).astype(np.float32)


def make(path, layout, level=0.1):
    names = [one.name for one in av.AudioLayout(layout).channels]
    with av.open(path, "w") as output:
        stream = output.add_stream("pcm_s16le", rate=RATE, layout=layout)
        frame = av.AudioFrame.from_ndarray(tones(names, level).reshape(1, -1), "flt", layout)
        frame.sample_rate, frame.pts = RATE, 0
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def copied(source, path, bits=None):
    reader = AudioReader(source)
    write_blocks(
        path, reader.blocks(), RATE, RATE // 2, SYNTHETIC_COMMENT, True, reader.track.channels, bits, reader.track
    )
    return path


def heard(path):
    """The amplitude of each tone that a loudspeaker plays."""
    reader = AudioReader(path)
    samples = np.concatenate([*reader.blocks()])[RATE // 8 :][: RATE // 4]
    levels = np.abs(np.fft.rfft(samples, axis=0)) / (RATE // 8)
    return {
        speaker: {name: float(own[hz // 4]) for name, hz in HZ.items() if own[hz // 4] > 0.02}
        for speaker, own in zip(reader.track.speakers, levels.T, strict=True)
    }


@pytest.mark.parametrize("suffix", SURROUND)
@pytest.mark.parametrize(
    "layout", ["stereo", "2.1", "3.0", "3.1", "quad", "4.0", "5.0", "5.1", "5.1(side)", "6.1", "7.1"]
)
def test_each_channel_stays_in_its_place(tmp_path, layout, suffix):
    source = make(tmp_path / "in.wav", layout)
    own, found = AudioReader(source).track.speakers, heard(output := copied(source, tmp_path / f"out{suffix}"))
    assert is_tagged_synthetic(output)
    if suffix in (".wav", ".flac", ".mkv", ".avi"):
        assert tuple(found) == own
    is_widened = suffix in (".ogg", ".opus", ".webm") and layout in ("2.1", "3.1", "4.0")
    if not (is_widened or (suffix, layout) in ((".mp4", "3.1"), (".m4a", "3.1"), (".m4a", "6.1"))):
        assert len(found) == len(own)
    for name in own:
        other = {"SL": ["BL"], "SR": ["BR"], "BL": ["SL"], "BR": ["SR"], "BC": ["BL", "BR"]}
        places = [name] if name in found else other[name]
        assert [speaker for speaker, played in found.items() if name in played] == places
        assert sum(found[one][name] ** 2 for one in places) == pytest.approx(0.01, rel=0.5 if name == "LFE" else 0.25)


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".ogg", ".opus", ".m4a", ".aiff"])
@pytest.mark.parametrize("layout", ["mono", "stereo", "quad", "3.0", "4.0", "5.1(side)", "6.1", "7.1", "5.1.4"])
def test_the_centre_is_found(tmp_path, layout, suffix):
    output = copied(make(tmp_path / "in.wav", layout), tmp_path / f"out{suffix}")
    centre = AudioReader(output).track.centre
    if layout in ("mono", "stereo", "quad"):
        assert centre is None
    else:
        assert list(list(heard(output).values())[centre]) == ["FC"]


def test_a_file_in_film_order_is_put_in_the_order_of_the_output(tmp_path):
    source = make(tmp_path / "in.mov", "FL+FC+FR+SL+SR+LFE")
    assert AudioReader(source).track.centre == 1
    found = heard(copied(source, tmp_path / "out.flac", bits=24))
    assert {speaker: list(played) for speaker, played in found.items()} == {name: [name] for name in found}
    assert soundfile.info(tmp_path / "out.flac").subtype == "PCM_24"


def test_six_channels_without_a_layout_are_5_1(tmp_path):
    soundfile.write(tmp_path / "in.wav", tones(NAMES[:6]), RATE)
    assert AudioReader(tmp_path / "in.wav").track.centre == 2


def test_mp3_gets_the_usual_downmix_without_clipping(tmp_path):
    found = heard(copied(make(tmp_path / "in.wav", "5.1"), tmp_path / "out.mp3"))
    assert found["FL"] == pytest.approx({"FL": 0.1, "FC": 0.071, "BL": 0.071}, rel=0.1)
    assert found["FR"] == pytest.approx({"FR": 0.1, "FC": 0.071, "BR": 0.071}, rel=0.1)
    loud = copied(make(tmp_path / "loud.wav", "5.1", 0.8), tmp_path / "loud.mp3")
    assert 0.5 < np.abs(soundfile.read(loud)[0]).max() < 1
