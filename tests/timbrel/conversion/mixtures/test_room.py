"""A replaced part has the bandwidth, the decay and the noise floor of its recording."""

import numpy as np
import pytest
from scipy.signal import butter, fftconvolve, sosfilt

import timbrel
from tests.timbrel.conversion.sounds import hiss, said
from timbrel.conversion.room import Room
from util.audio.core import RATE, Audio
from util.audio.rooms import impulse_response, reverberate

SPEECH = np.concatenate([np.pad(said("cori", number, RATE), (0, RATE // 2)) for number in (1, 2, 3)])


def db(wave, band=None):
    wave = sosfilt(butter(10, band, "bandpass", fs=RATE, output="sos"), wave) if band else wave
    return 10 * np.log10(wave.var() + 1e-20)


@pytest.mark.parametrize("seconds", [0, 0.4, 1.0])
def test_the_reverberation_time_is_found(seconds):
    response = impulse_response(np.random.default_rng(1).normal(size=round(seconds * RATE) or 1), 0)
    source = reverberate(Audio(SPEECH, RATE), response).samples + hiss(len(SPEECH), 2e-4)
    room = Room.measure(Audio(source, RATE), Audio(SPEECH, RATE), 1.0)
    assert (len(room.response) - 2 * room.delay) / RATE == pytest.approx(seconds, rel=0.3, abs=0.01)


def test_blocks_of_any_size_are_filtered_as_one_signal_without_a_delay():
    wave, response = hiss(150_000, 0.1), np.random.default_rng(1).normal(size=900)
    found = Room(response, 300, np.zeros(1)).applied(iter(np.array_split(wave, 7)), len(wave))
    np.testing.assert_allclose(np.concatenate(list(found)), fftconvolve(wave, response)[300:][: len(wave)], atol=1e-4)


@pytest.mark.slow
def test_a_part_of_a_noisy_call_in_a_room_matches_it_unless_it_is_to_be_dry():
    end = len(SPEECH) - 2 * RATE + np.abs(SPEECH[-2 * RATE :]).argmax()
    response = impulse_response(np.random.default_rng(1).normal(size=round(0.7 * RATE)), -3)
    call = reverberate(Audio(np.pad(SPEECH[:end], (0, 2 * RATE)), RATE), response).samples
    call = sosfilt(butter(16, (300, 3400), "bandpass", fs=RATE, output="sos"), call + hiss(len(call), 1e-3))
    converter = timbrel.Converter("ready", device="cpu")
    matched, dry = (
        converter.convert((call, RATE), speaker=converter.speakers[0], start=0.1, dry=one)[0] for one in (False, True)
    )
    tail, pause = slice(end + RATE // 10, end + RATE // 3), slice(-RATE // 2, None)
    assert abs(db(matched[tail]) - db(call[tail])) < 6 and abs(db(matched[pause]) - db(call[pause])) < 3
    assert db(matched, (4500, 7000)) < db(matched) - 50 and db(matched, (50, 180)) < db(matched) - 30
    assert db(dry, (4500, 7000)) > db(dry) - 40 and db(dry[pause]) < db(call[pause]) - 20
