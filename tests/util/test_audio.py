from contextlib import closing
from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import tone
from util.audio.core import Audio
from util.audio.decoding import UnreadableAudioError
from util.audio.reader import AudioReader, is_audio_file, read_audio
from util.audio.writer import write_audio

RATES = st.sampled_from([1234, 8000, 11025, 16000, 22050, 24000, 44100, 48000])


@given(st.integers(3, 5000), RATES, RATES)
def test_resampling_keeps_the_duration_to_the_nearest_sample(samples, rate, new_rate):
    exact = Fraction(samples * new_rate, rate)
    length = len(Audio(np.zeros(samples, np.float32), rate).at_rate(new_rate))
    assert abs(length - exact) <= Fraction(1, 2) or (length == 1 and exact < 1)


def test_the_level_ignores_pauses_and_levelling_never_clips():
    sound = tone(200, 0.5)
    with_pause = Audio(np.pad(sound.samples, (0, 80000)), sound.rate)
    assert with_pause.level() == pytest.approx(sound.level(), rel=0.01)
    assert sound.at_level(0.02).level() == pytest.approx(0.02, rel=1e-3)
    assert np.abs(sound.at_level(5.0).samples).max() < 1


@pytest.mark.parametrize("other_channel", [1, 0, -1])
def test_stereo_keeps_the_voice_whatever_the_other_channel_holds(tmp_path, other_channel):
    sound = tone(200, 0.3)
    soundfile.write(tmp_path / "a.wav", np.stack([other_channel * sound.samples, sound.samples], axis=1), sound.rate)
    assert read_audio(tmp_path / "a.wav").level() >= 0.49 * sound.level()


def add_sound(container, sound, codec, **settings):
    stream = container.add_stream(codec, rate=sound.rate, layout="mono", **settings)
    frame = av.AudioFrame.from_ndarray(sound.samples[None], format="fltp", layout="mono")
    frame.sample_rate, frame.pts = sound.rate, 0
    container.mux([*stream.encode(frame), *stream.encode(None)])


def write_aac(path, sound, with_picture=False):
    with av.open(str(path), "w", format="matroska" if with_picture else "mp4") as container:
        picture = container.add_stream("mpeg4", rate=1, width=16, height=16) if with_picture else None
        add_sound(container, sound, "aac")
        if picture:
            container.mux([*picture.encode(av.VideoFrame(16, 16, "yuv420p")), *picture.encode(None)])


def test_m4a_is_read_even_under_a_wrong_name(tmp_path):
    write_aac(tmp_path / "a.wav", tone(250, 1.0, 44100))
    audio = read_audio(tmp_path / "a.wav")
    assert audio.seconds == pytest.approx(1.0, abs=0.05)
    assert np.abs(np.fft.rfft(audio.samples)).argmax() / audio.seconds == pytest.approx(250, abs=2)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.wv", "wavpack"),
        ("a.wma", "wmav2"),
        ("a.ac3", "ac3"),
        ("a.mp2", "mp2"),
        ("a.flv", "aac"),
        ("a.m2ts", "ac3"),
        ("a.ts", "aac"),
        ("a.mov", "alac"),
    ],
)
def test_what_cameras_and_recorders_write_is_found_and_read(tmp_path, name, codec):
    with av.open(str(tmp_path / name), "w") as container:
        add_sound(container, tone(250, 1.0, 48000), codec, bit_rate=128_000)
    assert is_audio_file(tmp_path / name)
    audio = read_audio(tmp_path / name)
    assert audio.seconds == pytest.approx(1.0, abs=0.06)
    assert np.abs(np.fft.rfft(audio.samples)).argmax() / audio.seconds == pytest.approx(250, abs=2)


def test_a_playlist_cannot_make_the_reader_open_another_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_audio(tmp_path / "private.wav", tone(200, 0.3))
    (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile private.wav\n")
    with pytest.raises(UnreadableAudioError):
        read_audio(tmp_path / "list.wav")


@pytest.mark.parametrize(("samples", "reason"), [([], "no samples"), ([0.1, np.nan], "NaN")])
def test_useless_samples_are_refused_with_the_reason(tmp_path, samples, reason):
    soundfile.write(tmp_path / "a.wav", np.array(samples), 16000, "FLOAT")
    with pytest.raises(UnreadableAudioError, match=reason):
        read_audio(tmp_path / "a.wav")


@pytest.mark.parametrize("name", ["a.wav", "a.FLAC"])
def test_written_audio_reads_back(tmp_path, name):
    sound = tone(200, 0.1)
    write_audio(tmp_path / "new" / name, sound)
    np.testing.assert_allclose(read_audio(tmp_path / "new" / name).samples, sound.samples, atol=1e-4)


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp3", "a.ogg", "a.aiff", "a.m4a", "a.mkv"])
@pytest.mark.slow
def test_stretches_in_any_order_are_the_samples_of_the_whole(tmp_path, name):
    path, wave = tmp_path / name, np.random.default_rng(0).normal(0, 0.1, 300_000).astype(np.float32)
    if name.endswith(("m4a", "mkv")):
        write_aac(path, Audio(wave, 16000), with_picture=name.endswith("mkv"))
        whole = read_audio(path).samples
    else:
        soundfile.write(path, wave, 16000)
        whole = soundfile.read(path, dtype="float32")[0]
    assert len(whole) == pytest.approx(len(wave), abs=2048)
    with closing(AudioReader(path)) as reader:
        for start, end in [(250_000, 260_000), (5, 70_000), (69_000, 69_001), (200_000, None), (0, 900_000)]:
            np.testing.assert_allclose(np.concatenate([*reader.blocks(start, end)])[:, 0], whole[start:end], atol=1e-5)
        assert not list(reader.blocks(900_000))
