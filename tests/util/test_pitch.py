import numpy as np
import pytest

from util.audio.pitch import PitchRange, move_pitch


def test_pitch_lands_in_the_targets_range_and_keeps_its_contour():
    pitch = 110 * np.exp(0.15 * np.random.default_rng(0).normal(size=500))
    target = PitchRange(np.log(220), 0.12)
    moved = move_pitch(pitch, np.ones(500), target)
    found = PitchRange.measure([moved])
    assert (found.centre, found.spread) == pytest.approx((target.centre, target.spread), rel=1e-4)
    assert np.corrcoef(np.log(pitch), np.log(moved))[0, 1] > 0.9999


def test_a_monotone_is_moved_but_its_jitter_is_not_blown_up():
    moved = move_pitch(np.array([100.0, 100.1, 99.9]), np.ones(3), PitchRange(np.log(200), 0.2))
    np.testing.assert_allclose(moved, 200, atol=1)


def test_unvoiced_frames_do_not_count():
    pitch, voiced = np.array([100.0, 900, 900]), np.array([1, 0, 0])
    assert move_pitch(pitch, voiced, PitchRange(np.log(200), 0.1))[0] == pytest.approx(200)
    assert (move_pitch(pitch, np.zeros(3), PitchRange(np.log(200), 0.1)) == pitch).all()
