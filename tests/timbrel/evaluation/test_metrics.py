import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import demo_audio, tone
from timbrel.evaluation.metrics.f0 import compare_pitch, share_in_tune, track_pitch
from timbrel.evaluation.metrics.speaker import centroid, equal_error_rate
from timbrel.evaluation.metrics.spectral import high_band_share, mel_cepstral_distortion, speech_frames
from util.audio.core import Audio
from util.error_rates import character_errors, word_errors

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("reading", "errors"), [("a b c d", 0), ("a x c d", 1), ("a c d", 1), ("a b c d e f", 2), ("", 4), ("x b d e", 3)]
)
def test_word_errors(reading, errors):
    assert word_errors("a b c d", reading) == (errors, 4)


def test_character_errors():
    assert character_errors("kitten", "sitting") == (3, 6)
    assert character_errors("今天 天气", "今天天器") == (2, 5)


def eer(genuine, impostors):
    cosines = np.array([*genuine, *impostors], float)
    return equal_error_rate(cosines, np.arange(len(cosines)) < len(genuine), np.ones((1, len(cosines))))[0]


@pytest.mark.parametrize(
    ("genuine", "impostors", "rate"),
    [([3, 4], [1, 2], 0), ([1, 2], [3, 4], 1), ([1, 1], [1, 1, 1], 0.5), ([2, 6, 7, 8], [0, 1, 3, 6.5], 0.25)],
)
def test_equal_error_rate(genuine, impostors, rate):
    assert eer(genuine, impostors) == pytest.approx(rate)


def test_gaussians_two_deviations_apart_have_the_rate_of_one_tail():
    assert eer(RANDOM.normal(2, 1, 20000), RANDOM.normal(0, 1, 50000)) == pytest.approx(0.1587, abs=0.005)


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans(), st.integers(0, 3)), max_size=12))
def test_a_weight_is_as_good_as_repeating_the_trial(trials):
    cosines, is_genuine, weights = map(np.array, zip((2, True, 1), (3, False, 1), *trials, strict=True))
    repeated = [cosines[kind].repeat(weights[kind]) for kind in (is_genuine, ~is_genuine)]
    assert equal_error_rate(cosines, is_genuine, weights[None])[0] == pytest.approx(eer(*repeated))


def test_a_centroid_is_a_unit_vector():
    np.testing.assert_allclose(centroid([np.array([1.0, 0]), np.array([0, 1.0])]), [0.5**0.5] * 2)


def test_f0_metrics():
    source = 100 * 2 ** np.sin(np.arange(100) / 9)
    source[:20] = np.nan
    found = source * 2 ** (13 / 12)
    found[90:] = np.nan
    expected = {"f0_correlation": 1, "pitch_error": 100, "voicing_error": 0.1}
    assert compare_pitch(found, source, 2 * source) == pytest.approx(expected)
    assert compare_pitch(1e4 / source, source, source)["f0_correlation"] == pytest.approx(-1)
    assert compare_pitch(source * 0 + 100, source, source)["f0_correlation"] == 0
    unvoiced = {"voicing_error": 0.8, "f0_correlation": 0, "pitch_error": 1200}
    assert compare_pitch(source * np.nan, source, source) == unvoiced
    assert compare_pitch(source[:5] * np.nan, source, source) == {"f0_correlation": 0, "pitch_error": 1200}
    assert compare_pitch(source, source * np.nan, source) == {"voicing_error": 0.8}  # there was no contour to keep


def test_the_tracker_finds_a_tone_and_no_pitch_in_the_silence_after_it():
    track = track_pitch(Audio(np.pad(tone(220, 0.5, 22050).samples, (0, 11025)), 22050))
    assert np.abs(1200 * np.log2(track[5:45] / 220)).max() < 15 and np.isnan(track[60:]).all()


def test_distortion_is_the_rms_difference_of_the_spectra_whatever_their_level_and_timing():
    spectra = RANDOM.normal(0, 3, (30, 80))
    ripple = 0.2 * np.cos(np.pi * 5 * (np.arange(80) + 0.5) / 80)
    slower_and_louder = spectra.repeat(RANDOM.integers(1, 4, 30), axis=0) + 7
    assert mel_cepstral_distortion(spectra, slower_and_louder) == pytest.approx(0, abs=1e-6)
    decibels = 20 * np.log10(np.exp(ripple))
    assert mel_cepstral_distortion(spectra, slower_and_louder + ripple) == pytest.approx(np.sqrt(np.mean(decibels**2)))


def test_distortion_detects_another_voice_but_not_a_pause():
    john = demo_audio("john", 1)
    late, other = Audio(np.pad(john.samples, (john.rate, 0)) / 3, john.rate), demo_audio("cori", 1)
    same, different = (mel_cepstral_distortion(speech_frames(john), speech_frames(one)) for one in (late, other))
    assert same < 0.1 and different > 4


def test_the_high_band_is_a_share_of_the_power():
    time = np.arange(48000) / 48000
    wave = Audio((np.sin(2 * np.pi * 200 * time) + 0.1 * np.sin(2 * np.pi * 12000 * time)).astype(np.float32), 48000)
    assert (
        high_band_share(wave) == pytest.approx(-20, abs=0.1)
        and high_band_share(Audio(wave.at_rate(16000), 16000)) == -90
    )


def test_a_frame_is_in_tune_if_it_is_voiced_and_within_fifty_cents():
    intended = np.full(40, 440.0)
    found = intended * 2 ** (np.repeat([0, -45, 55, np.nan], 10) / 1200)
    assert share_in_tune(found, intended) == 0.5
