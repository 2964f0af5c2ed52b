"""A conversion keeps the performance: its rise in F0, its vocal effort and its whispers, in files and live."""

import logging

import numpy as np
import pytest
import soundfile
from scipy.signal import butter, sosfiltfilt, welch
from swift_f0 import SwiftF0

import timbrel
from dataset.perturbation import shifted
from tests.timbrel.conversion import sounds
from timbrel.cli import main
from timbrel.conversion.live.devices import InputMixer, Status
from util.audio.core import Audio
from util.errors import TimbrelError

pytestmark = pytest.mark.slow
RATE = 16000


@pytest.fixture(scope="module")
def converter(whisper):
    """Like `whisper`, it needs the model hub."""
    return timbrel.Converter("ready", device="cpu")


def said(speaker, number=1):
    return sounds.said(speaker, number, RATE)


def raised(wave, semitones=7):
    """Higher, brighter and louder."""
    wave = shifted(wave, semitones, 1.0)
    return (2 * (wave + sosfiltfilt(butter(4, 1000, "highpass", fs=RATE, output="sos"), wave))).astype(np.float32)


def voiced_hz(wave):
    found = SwiftF0(threads=1, spin=False).detect((0.05 * wave / wave.std()).astype(np.float32), RATE)
    return found.pitch_hz[found.confidence > 0.5]


def semitones(wave):
    return 12 * np.log2(np.median(voiced_hz(wave)))


def alpha(wave):
    power = welch(wave, RATE, nperseg=RATE // 50)[1]
    return 10 * np.log10(power[20:100].sum() / power[1:20].sum())


def db(wave):
    return 10 * np.log10(wave.var() + 1e-12)


def converted(converter, wave, **options):
    return converter.convert((wave, RATE), speaker="alto", rate=RATE, **options)[0]


@pytest.fixture
def batch(converter, tmp_path):
    def run(waves, **options):
        (folder := tmp_path / "takes").mkdir(exist_ok=True)
        for number, wave in enumerate(waves):
            soundfile.write(folder / f"{number}.wav", wave, RATE, "FLOAT")
        converter.convert(folder, tmp_path / "out", speaker="alto", rate=RATE, bits=32, **options)
        return [soundfile.read(tmp_path / "out" / f"{number}.wav", dtype="float32")[0] for number in range(len(waves))]

    return run


def test_one_talkers_takes_keep_their_differences_and_another_talker_gets_their_own_range(batch, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    takes = [said("john"), raised(said("john")), said("cori", 2)]
    calm, angry, other = batch(takes)
    assert semitones(angry) - semitones(calm) == pytest.approx(7, abs=1.4) and "2 talker(s)" in caplog.text
    assert alpha(angry) - alpha(calm) > 0.6 * (alpha(takes[1]) - alpha(takes[0])) > 2
    assert semitones(other) == pytest.approx(semitones(calm), abs=1)

    (tmp_path / "out" / "1.wav").unlink()
    assert np.array_equal(batch(takes, skip_existing=True)[1], angry)


def test_the_user_can_say_who_the_talkers_are(batch):
    first, second = batch([said("john"), raised(said("john"))], talkers="each")
    assert semitones(second) == pytest.approx(semitones(first), abs=1)
    first, second = batch([said("john"), said("cori")], talkers="one", overwrite=True)
    assert semitones(second) > semitones(first) + 5


def test_a_calibration_makes_separate_conversions_agree(converter):
    calm, sample = said("john"), (said("john", 2), RATE)
    first, second = (converted(converter, one, calibration=sample) for one in (calm, raised(calm)))
    assert semitones(second) - semitones(first) == pytest.approx(7, abs=1.4) and alpha(second) > alpha(first) + 2
    assert semitones(first) == pytest.approx(semitones(converted(converter, calm)), abs=2)


def test_a_raised_phrase_in_one_recording_keeps_its_effort(converter):
    calm, pause = said("john"), np.zeros(RATE, np.float32)
    found = converted(converter, np.concatenate([calm, pause, raised(calm), pause]))
    first, second = np.split(found, 2)
    assert alpha(second) - alpha(first) > 0.6 * (alpha(raised(calm)) - alpha(calm))


def test_a_calibration_that_cannot_serve_is_refused_with_the_cause(converter, tmp_path):
    with pytest.raises(TimbrelError, match="holds no voiced speech"):
        converted(converter, said("john"), calibration=(np.zeros(RATE, np.float32), RATE))
    with pytest.raises(TimbrelError, match="Leave out --talkers each"):
        converted(converter, said("john"), calibration=(said("john"), RATE), talkers="each")
    soundfile.write(sample := tmp_path / "calm.wav", said("john"), RATE)
    with pytest.raises(TimbrelError, match="one of the sources or references"):
        converter.convert((said("john"), RATE), sample, speaker="alto", calibration=sample, overwrite=True)


def test_a_whisper_stays_a_whisper(converter):
    source = sounds.whispered(said("cori", 2))
    for found in (converted(converter, source), in_turn(converter, source)[0]):
        assert db(found) == pytest.approx(db(source), abs=3)
        assert len(voiced_hz(found)) < 0.1 * len(voiced_hz(said("cori", 2)))


@pytest.mark.parametrize("seconds", [1, 2])
def test_a_short_whine_does_not_become_a_voice(converter, seconds):
    assert not converter.convert((sounds.whine(seconds), sounds.RATE), speaker="alto", background="silence")[0].any()


def in_turn(converter, *waves, **options):
    """Stream the waves with pauses between them, and return each one's output."""
    stream = converter.stream(RATE, speaker="alto", **options)
    late = round(stream.latency * RATE)
    return [stream.process(np.pad(one, (0, RATE // 2)))[late : late + len(one)] for one in waves]


def test_a_streams_level_follows_each_phrase_and_never_exceeds_it(converter):
    phrases = [10 ** ((level + 26) / 20) * said("cori") for level in (-15, -50, -20, -35)]
    assert all(-3 < db(new) - db(own) < 0 for own, new in zip(phrases, in_turn(converter, *phrases), strict=True))


def test_a_faint_talker_is_muted_and_leaves_the_range_alone(converter):
    first, faint, again = in_turn(converter, said("john"), 0.01 * said("cori"), said("john"))
    assert not faint.any() and semitones(again) == pytest.approx(semitones(first), abs=1)


def test_the_threshold_can_be_moved(converter, capsys):
    assert in_turn(converter, 0.01 * said("cori"), threshold=-80)[0].any()
    assert not in_turn(converter, said("cori"), threshold=-10)[0].any()
    assert main(["live", "ready", "--speaker", "alto", "--threshold", "40"]) == 2
    assert "in dBFS" in capsys.readouterr().err


def test_breath_and_a_whine_come_out_much_lower(converter):
    breath = sosfiltfilt(butter(2, (400, 3000), "bandpass", fs=RATE, output="sos"), sounds.hiss(3 * RATE, 0.02))
    breath *= np.sin(np.pi * np.arange(3 * RATE) / RATE / 1.5) ** 4
    whine = 0.1 * sounds.whine(3)
    _, new_breath, new_whine = in_turn(converter, said("john"), breath, whine)
    assert db(new_breath) < db(breath) - 10 and db(new_whine) < db(whine) - 10


def test_repeats_agree_a_raised_voice_rises_and_a_new_talker_gets_the_range(converter):
    calm = said("john")
    *repeats, angry, _ = map(semitones, in_turn(converter, calm, calm, calm, raised(calm), calm))
    assert np.ptp(repeats) < 1 and angry - repeats[-1] > 0.8 * 7
    alone, after = (semitones(in_turn(converter, *before, said("cori"))[-1]) for before in ((), (calm, calm)))
    assert after == pytest.approx(alone, abs=1.5)


def test_a_calibrated_stream_keeps_every_difference_from_its_first_word(converter):
    calm = said("john")
    high, low = in_turn(converter, shifted(calm, 7, 1.0), calm, calibration=(calm, RATE))
    assert semitones(high) - semitones(low) == pytest.approx(7, abs=0.7)
    assert semitones(low) == pytest.approx(semitones(converted(converter, calm)), abs=0.7)


def test_notes_last_and_keep_their_intervals_in_a_stream(converter):
    notes = [130, 175, 700]
    song = Audio(sounds.sung(notes, 2, cents=25), sounds.RATE).at_rate(RATE)
    found = np.split(in_turn(converter, said("john"), song)[1], 3)
    assert [db(one[RATE // 2 :]) for one in found] == pytest.approx(list(map(db, np.split(song, 3))), abs=3)
    assert np.diff(list(map(semitones, found))) == pytest.approx(12 * np.diff(np.log2(notes)), abs=0.3)


@pytest.mark.parametrize("gains", [(1, 0), (0, 1), (1, 1)])
def test_a_microphone_is_heard_at_its_level_on_either_input(gains):
    wave, mixed = said("john")[:32000], InputMixer()
    inputs = wave[:, None] * gains + sounds.hiss(2 * len(wave), 1e-4).reshape(-1, 2)
    found = np.concatenate([mixed(block) for block in np.split(inputs, 200)])
    np.testing.assert_allclose(found[8000:], wave[8000:], atol=1e-3)


def test_the_status_line_says_when_the_input_stays_silent():
    assert "silent" in str(Status(-100, -100, 0.1, 0.3, 0, False, True))
    assert "silent" not in str(Status(-100, -100, 0.1, 0.3, 0, False, False))
