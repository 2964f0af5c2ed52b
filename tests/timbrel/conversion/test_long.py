"""Chunks, silence and loudness, with a synthesizer whose answer is known."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from decoder.waveform.excitation import pitch_phase
from tests.helpers import demo_audio, tiny_settings, tone
from tests.timbrel.conversion.sounds import hummed
from timbrel.conversion.analysis.chunks import cross_faded, cut_into_chunks, end_to_end
from timbrel.conversion.analysis.features import FeatureExtractor
from timbrel.conversion.analysis.recording import SourceAnalysis
from timbrel.conversion.pipeline import Pipeline
from timbrel.conversion.synthesis import Synthesizer
from util.audio.core import Audio
from util.audio.pitch import PitchRange
from util.audio.rooms import in_room
from util.audio.spectrum import Spectrum
from util.audio.streams import limited, stretches


@pytest.fixture(scope="module")
def hum():
    """hum(samples, rate) converts with a voice that never pauses, and hums the pitch that it is told."""
    extractor = FeatureExtractor(tiny_settings("flow"), None, torch.device("cpu"))

    def synthesize(features):
        pitch = torch.from_numpy(features.prosody[None, :, 0])
        return 0.1 * pitch_phase(pitch, torch.ones(*pitch.shape, 1, dtype=torch.bool), 160, 16000)[1][0].sin().numpy()

    def convert(samples, source_rate, **options):
        synthesizer = Synthesizer(extractor, synthesize, PitchRange(np.log(200), 0.5), 16000)
        pipeline = Pipeline.of(synthesizer, **{"mode": "speech", "background": "silence", **options})
        return pipeline.to_array(pipeline.open((samples, source_rate)))[0]

    return convert


def test_chunks_join_without_a_trace_and_meet_in_the_pauses():
    signal, power = np.random.default_rng(0).normal(size=4000 * 160).astype(np.float32), np.ones(4000)
    power[1190:1211] = power[2590:2611] = power[900] = 0
    chunks = cut_into_chunks(power, Spectrum())
    assert [chunk.start for chunk in chunks] == [0, 1200, 2600]
    waves = ((chunk, signal[chunk.first * 160 : chunk.last * 160]) for chunk in chunks)
    np.testing.assert_allclose(np.concatenate([*cross_faded(waves, Spectrum())]), signal, atol=1e-5)


def test_chunks_that_differ_pass_into_each_other():
    chunks = cut_into_chunks(np.ones(2000), Spectrum())
    waves = ((chunk, np.full(chunk.frames * 160, n, np.float32)) for n, chunk in enumerate(chunks))
    steps = np.diff(np.concatenate([*cross_faded(waves, Spectrum())])[:-160])
    assert steps.min() == 0 and steps.max() < 0.01 and steps.sum() == pytest.approx(len(chunks) - 1)


@pytest.mark.parametrize("hz", [98, 123.5])  # G2 and B2, beside mains hum
def test_a_note_held_across_seams_does_not_dip(hum, hz):
    wave = hum(tone(hz, 33).samples, 16000, pitch=0.3, mode="song")
    levels = np.lib.stride_tricks.sliding_window_view(wave[8000:-8000], 160)[::40].std(axis=1)
    assert levels.min() > 0.8 * levels.max() > 0


def test_chunks_of_their_own_length_follow_one_another_and_fade_where_they_meet():
    waves = [(None, np.full(900, 1, np.float32)), (None, np.full(1100, 2, np.float32))]
    wave = np.concatenate([*end_to_end(waves, Spectrum())])
    assert len(wave) == 2000 and wave[[450, 899, 900, 1500]].tolist() == [1, 0, 0, 2]


def test_a_long_source_keeps_its_length_its_timing_and_its_f0_contour_across_chunks(hum):
    rate, notes = 22050, [(2, 150), (31, 150), (58, 180)]  # the hop is no whole number of its samples
    source = np.zeros(60 * rate + 7, np.float32)
    for second, hz in notes:
        source[second * rate : (second + 1) * rate] = hummed(hz, 1, rate).samples
    wave = hum(source, rate, rate=rate)
    assert len(wave) == len(source)
    peaks = []
    for second, _ in notes:
        near = wave[(second - 1) * rate : (second + 2) * rate]
        assert np.average(np.arange(len(near)), weights=near**2) / rate == pytest.approx(1.5, abs=0.02)
        peaks.append(np.abs(np.fft.rfft(near)).argmax() / 3)
    assert peaks[0] == pytest.approx(peaks[1], rel=0.01) and peaks[2] > 1.1 * peaks[0]
    assert not wave[4 * rate : 30 * rate].any()


def test_room_tone_does_not_turn_into_speech(hum):
    speech = demo_audio("john", 1).at_rate(16000)
    noisy = in_room(Audio(np.pad(speech, 48000), 16000), 0.4, 15, np.random.default_rng(0)).samples
    wave = hum(noisy, 16000)
    assert not wave[:40000].any() and not wave[-32000:].any()
    loud = np.abs(speech) > 0.3 * np.abs(speech).max()
    assert (wave[48000:-48000][loud] != 0).mean() > 0.99
    assert not hum(noisy[:40000], 16000).any()


def test_nor_does_a_fan_that_starts_in_a_pause_or_mains_hum(hum):
    speech, random = demo_audio("john", 1).at_rate(16000), np.random.default_rng(0)
    source = np.pad(speech, (0, 6 * 16000)) + random.normal(0, 1e-4, len(speech) + 6 * 16000)
    source[-4 * 16000 : -16000] += random.normal(0, 0.1 * speech.std(), 3 * 16000)
    wave = hum(source, 16000)
    assert wave[: len(speech)].any() and not wave[-5 * 16000 :].any()
    assert not hum(tone(100, 3).samples + random.normal(0, 1e-3, 48000), 16000)[8000:-8000].any()


def test_neither_a_click_nor_an_offset_changes_the_energy_that_a_decoder_is_told():
    extractor, quiet = (
        FeatureExtractor(tiny_settings("flow"), None, torch.device("cpu")),
        0.1 * hummed(150, 2).samples,
    )
    plain = np.pad(quiet, (0, 16000))
    clicked = plain + 0.02
    clicked[-100] = 0.9
    told = [
        next(SourceAnalysis(extractor.open((one, 16000)), extractor).chunks("")).prosody for one in (plain, clicked)
    ]
    np.testing.assert_allclose(told[0][10:190, 2], told[1][10:190, 2], atol=0.1)


def test_loudness_follows_the_source_from_phrase_to_phrase_and_never_clips(hum):
    note = np.pad(hummed(150, 2).samples, 16000)
    wave = hum(np.concatenate([0.2 * note, note]), 16000)
    assert wave[24000:40000].std() / wave[88000:104000].std() == pytest.approx(0.2, rel=0.2)
    assert 0.9 < np.abs(hum(np.sign(note), 16000)).max() <= 0.99 + 1e-6


@given(st.lists(st.integers(0, 3000), max_size=6))
def test_streams_do_not_depend_on_their_blocks(cuts):
    wave = np.random.default_rng(0).normal(0, 0.3, 3000).astype(np.float32)
    blocks, spans = np.split(wave, sorted(cuts)), [(5, 900), (700, 800), (2000, 3100)]
    whole, parts = (np.concatenate([*limited(given, 8000, 0.9)]) for given in ([wave], blocks))
    np.testing.assert_allclose(parts, whole, atol=1e-6)
    assert np.abs(whole).max() <= 0.9 + 1e-6 < np.abs(wave).max()
    assert [one.tolist() for one in stretches(blocks, spans)] == [wave[start:end].tolist() for start, end in spans]
