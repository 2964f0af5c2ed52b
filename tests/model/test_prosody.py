import numpy as np
import pytest

from model.prosody.pyin import PyinSettings
from model.prosody.swift import SwiftF0Settings
from tests.helpers import tone
from util.audio.core import Audio
from util.audio.spectrum import Spectrum


@pytest.mark.parametrize("spectrum", [Spectrum(), Spectrum(sample_rate=24000, hop_length=240)])
def test_pitch_voicing_and_energy_of_two_notes_around_a_pause(spectrum):
    low, high = tone(110, 0.5, 44100), tone(220, 0.5, 44100)
    audio = Audio(np.concatenate([low.samples, np.zeros(22050, np.float32), high.samples]), 44100)
    pitch, voiced, energy = SwiftF0Settings().build(spectrum)(audio).T
    assert len(pitch) == 150
    assert (np.median(pitch[5:45]), np.median(pitch[105:145])) == pytest.approx((110, 220), rel=0.02)
    assert voiced[10:40].all() and not voiced[55:95].any()
    assert (np.diff(pitch[55:95]) > 0).all()
    np.testing.assert_allclose(energy[10:40], np.log(low.samples.std()), atol=0.05)
    assert energy[75] < -10


@pytest.mark.parametrize("settings", [SwiftF0Settings(), PyinSettings()])
@pytest.mark.parametrize("hz", [65.4, 262, 1047])
@pytest.mark.slow
def test_each_tracker_covers_a_basss_c2_to_a_sopranos_c6(settings, hz):
    audio = Audio(np.pad(tone(hz, 0.5, 44100).samples, (0, 22050)), 44100)
    pitch, voiced, _ = settings.build(Spectrum())(audio).T
    assert np.median(pitch[10:40]) == pytest.approx(hz, rel=0.02)
    assert voiced[10:40].all() and not voiced[60:].any()
    assert settings.build(Spectrum())(Audio(np.ones(1, np.float32), 8000)).shape == (1, 3)


def test_conventions_with_other_frames_do_not_share_cached_prosody():
    centred, shifted = Spectrum(), Spectrum(convention="vits_spec")
    assert centred.clock != shifted.clock
    assert SwiftF0Settings().build(centred).identity != SwiftF0Settings().build(shifted).identity
