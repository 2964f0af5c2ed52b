import numpy as np
import pytest

from tests.helpers import tone
from util.audio import rooms
from util.audio.core import Audio

BUZZ = Audio(np.pad(tone(125, 0.5).samples, 4000), 16000)


def test_a_plain_room_adds_a_tail_and_noise_at_the_level_asked_for():
    wet = rooms.in_room(BUZZ, 0.5, 30, np.random.default_rng(0))
    before, after = wet.samples[:3900].std(), wet.samples[12100:13000].std()
    assert before == pytest.approx(wet.level() * 10**-1.5, rel=0.25) and after > 3 * before


def test_the_delay_of_a_measured_room_is_taken_out():
    wet = rooms.reverberate(BUZZ, np.array([0, 0, 0, -1, 0, 0.5]))
    np.testing.assert_allclose(wet.samples, 0.5 * np.roll(BUZZ.samples, 2) - BUZZ.samples, atol=1e-6)


def test_a_short_noise_is_looped_at_the_ratio_to_the_given_level():
    added = rooms.add_noise(BUZZ, np.array([3.0, -3.0]), 20, level=0.5).samples - BUZZ.samples
    np.testing.assert_allclose(added, np.resize([0.05, -0.05], len(added)), atol=1e-6)


@pytest.mark.parametrize("length", [1, 8000])
def test_every_kind_of_noise_is_finite_and_has_unit_power(length):
    random, speech = np.random.default_rng(0), Audio(tone(125, 0.6).samples[-length:], 16000)
    noises = [rooms.random_noise(speech, share, random) for share in (0, 1)]
    noises += [draw(length, 16000, random) for draw in (rooms.random_clatter, rooms.random_whine)]
    assert np.shape(noises) == (4, length) and np.isfinite(noises).all()
    assert length == 1 or np.square(noises).mean(axis=1) == pytest.approx(1, rel=1e-3)
