"""Files that hold more than their headers say, or whose sound has a time to keep."""

import io
import os
import struct
import sys
from contextlib import closing
from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile
from av.stream import Disposition

from util.audio.decoding import UnreadableAudioError
from util.audio.reader import AudioReader, read_audio


def sine(hz, seconds, rate=44100):
    return (0.3 * np.sin(2 * np.pi * hz * np.arange(round(seconds * rate)) / rate)).astype(np.float32)


def encode(stream, wave, start=0.0):
    layout = stream.layout
    frame = av.AudioFrame.from_ndarray(np.tile(wave, (layout.nb_channels, 1)), format="fltp", layout=layout.name)
    frame.sample_rate, frame.pts, frame.time_base = stream.rate, round(start * stream.rate), Fraction(1, stream.rate)
    return [*stream.encode(frame), *stream.encode(None)]


def encoded(form, codec, wave, rate=44100, layout="mono", **options):
    with av.open(file := io.BytesIO(), "w", format=form, options=options) as container:
        container.mux(encode(container.add_stream(codec, rate=rate, layout=layout), wave))
    return file.getvalue()


def hz_at(audio, seconds):
    part = audio.samples[round(seconds * audio.rate) :][: audio.rate // 2]
    return np.abs(np.fft.rfft(part)).argmax() * audio.rate / len(part)


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "sound").write_bytes(data)
        return read_audio(tmp_path / "sound")

    return read


def test_a_variable_bit_rate_mp3_without_a_length_header_is_read_whole(read):
    noise = np.random.default_rng(0).normal(0, 0.2, 44100).astype(np.float32)  # whose bit rate misleads an estimate
    with av.open(file := io.BytesIO(), "w", format="mp3", options={"write_xing": "0"}) as container:
        stream = container.add_stream("libmp3lame", rate=44100, layout="mono")
        stream.codec_context.qscale = True
        container.mux(encode(stream, np.concatenate([noise, sine(300, 9)])))
    assert soundfile.info(io.BytesIO(file.getvalue())).duration < 8
    assert read(file.getvalue()).seconds == pytest.approx(10, abs=0.06)


@pytest.mark.parametrize(("rate", "layout"), [(48000, "mono"), (24000, "stereo")])
@pytest.mark.parametrize(
    ("form", "codec"), [("mp3", "libmp3lame"), ("ogg", "libopus"), ("ogg", "flac"), ("adts", "aac"), ("mpegts", "mp2")]
)
def test_joined_files_are_read_whole_whatever_changes_between_them(read, caplog, form, codec, rate, layout):
    audio = read(
        encoded(form, codec, sine(300, 3, 48000), 48000) + encoded(form, codec, sine(500, 2, rate), rate, layout)
    )
    assert audio.seconds == pytest.approx(5, abs=0.2) and not caplog.text
    assert (hz_at(audio, 1), hz_at(audio, 4)) == pytest.approx((300, 500), abs=3)


def test_a_wav_whose_recorder_never_wrote_its_size_is_read(read):
    soundfile.write(file := io.BytesIO(), sine(300, 2), 44100, format="WAV")
    data = bytearray(file.getvalue())
    struct.pack_into("<I", data, data.index(b"data") + 4, 0)
    assert len(read(data).samples) == 2 * 44100


def damaged_m4a(first, last):
    data = bytearray(encoded("ipod", "aac", np.concatenate([sine(300, 4), sine(500, 4)])))
    with av.open(io.BytesIO(data)) as container:
        for packet in container.demux():
            if packet.size and first <= packet.pts * packet.time_base < last:
                data[packet.pos : packet.pos + packet.size] = b"\x21" * packet.size
    return data


def test_a_few_bad_packets_become_silence_with_a_warning_that_says_where(read, caplog):
    audio = read(damaged_m4a(2, 2.3))
    assert audio.seconds == pytest.approx(8, abs=0.03) and "at 2.0" in caplog.text
    assert not audio.samples[round(2.1 * 44100) : round(2.2 * 44100)].any()
    assert (hz_at(audio, 3.45), hz_at(audio, 4.05)) == pytest.approx((300, 500), abs=3)


def test_a_file_that_is_mostly_bad_packets_is_refused(read):
    with pytest.raises(UnreadableAudioError, match="damaged"):
        read(damaged_m4a(1, 7))


def test_a_file_that_is_cut_short_says_so(read, caplog):
    soundfile.write(file := io.BytesIO(), sine(300, 8), 44100, format="FLAC")
    assert (
        read(file.getvalue()[: len(file.getvalue()) // 2]).seconds == pytest.approx(4, abs=0.3)
        and "cut short" in caplog.text
    )


def video(form, tracks, lost=(0, 0)):
    """`tracks` are (wave, start in seconds, whether it is the default). The packets within `lost` are dropped."""
    with av.open(file := io.BytesIO(), "w", format=form) as container:
        picture = container.add_stream("mpeg4", rate=5, width=16, height=16)
        streams = [container.add_stream("aac", rate=44100, layout="mono") for _ in tracks]
        for stream, (_, _, is_default) in zip(streams, tracks, strict=True):
            stream.disposition = Disposition.default.value if is_default else 0
        packets = []
        for number in range(25):
            frame = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
            frame.pts = number
            packets += picture.encode(frame)
        packets += picture.encode(None)
        for stream, (wave, start, _) in zip(streams, tracks, strict=True):
            sound = encode(stream, wave, start)
            packets += [one for one in sound if not lost[0] < one.pts * one.time_base < lost[1]]
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return file.getvalue()


@pytest.mark.parametrize("form", ["mp4", "matroska", "mpegts"])
@pytest.mark.parametrize(("start", "lost"), [(0.44, (0, 0)), (0, (1, 1.6))], ids=["a late start", "a dropout"])
def test_sound_keeps_its_time_against_the_picture(read, form, start, lost):
    audio = read(video(form, [(np.concatenate([0.01 * sine(200, 3), sine(500, 1)]), start, True)], lost))
    assert np.argmax(np.abs(audio.samples) > 0.1) / audio.rate == pytest.approx(start + 3, abs=0.04)


def test_the_default_sound_track_is_used_with_a_notice(read, caplog):
    audio = read(video("matroska", [(sine(300, 2), 0, False), (sine(500, 4), 0, True)]))
    assert hz_at(audio, 1) == pytest.approx(500, abs=3) and "track 2 of 2" in caplog.text


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_seeking_far_ahead_is_exact(tmp_path, name):
    soundfile.write(tmp_path / name, np.random.default_rng(0).normal(0, 0.1, 2_500_000), 16000)
    whole = soundfile.read(tmp_path / name, dtype="float32")[0]
    with closing(AudioReader(tmp_path / name)) as reader:
        for start in (2_000_001, 17, 2_499_990):
            np.testing.assert_array_equal(np.concatenate([*reader.blocks(start, start + 99)])[:, 0], whole[start:][:99])


@pytest.mark.skipif(sys.platform != "linux", reason="other systems forbid such names")
@pytest.mark.parametrize("name", ["pipe:0", "take %d.wav", os.fsdecode(b"caf\xe9.wav")])
def test_a_files_name_means_nothing_to_ffmpeg(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / name).write_bytes(encoded("wav", "pcm_s16le", sine(300, 1)))
    assert read_audio(path.relative_to(tmp_path)).seconds == 1
