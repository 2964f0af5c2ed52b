import numpy as np
import pytest
import torch
from scipy.signal import lfilter

from dataset.perturbation import PerturbationSettings, PerturbedContent, shifted
from model.content.cepstral import CepstralSettings
from model.prosody.swift import SwiftF0Settings
from tests.helpers import demo_audio, tiny_settings, tone
from timbrel.training.data.prepare import list_recordings, prepare_data
from util.audio.core import Audio
from util.audio.spectrum import Spectrum

CPU = torch.device("cpu")


def vowel(hz=125, formant=1500):
    """Half a second of it, between silences."""
    pulses = np.pad(np.arange(8000) % (16000 // hz) == 0, 4000).astype(float)
    wave = lfilter([1, 0, -1], [1, -1.8 * np.cos(2 * np.pi * formant / 16000), 0.81], pulses)
    return (0.1 * wave).astype(np.float32)


@pytest.mark.parametrize(("semitones", "ratio"), [(0, 1.25), (7, 1), (-5, 1.2), (9, 0.8)])
def test_pitch_and_formants_move_apart_and_the_timing_stays(semitones, ratio):
    wave = shifted(vowel(), semitones, ratio)
    pitch = SwiftF0Settings().build(Spectrum())(Audio(wave, 16000))[35:65, 0]
    assert np.median(pitch) == pytest.approx(125 * 2 ** (semitones / 12), rel=0.03)
    power = np.abs(np.fft.rfft(wave)) ** 4  # a bin a hertz
    assert np.average(np.arange(len(power)), weights=power) == pytest.approx(1500 * ratio, rel=0.07)
    assert np.square(wave[3700:12300]).sum() > 0.99 * np.square(wave).sum()


@pytest.mark.parametrize("samples", [1, 700, 30000])
def test_a_copy_has_the_originals_frames_and_is_the_same_each_time(samples):
    encoder, audio = CepstralSettings().build(CPU), demo_audio("john", 1)
    audio = Audio(audio.samples[20000 : 20000 + samples], audio.rate)
    first, second = (PerturbedContent(encoder, PerturbationSettings(room=1), number) for number in range(2))
    assert first(audio).shape == encoder(audio).shape and np.isfinite(first(audio)).all()
    np.testing.assert_array_equal(first(audio), first(audio))
    assert samples < 30000 or not np.allclose(first(audio), second(audio), atol=0.1)


@pytest.mark.slow
def test_only_training_encodes_the_copies_and_its_targets_stay_the_originals(small_corpus, dump_dir):
    settings = tiny_settings("flow", "perturbation.copies=2", f"data={small_corpus}", f"dump_dir={dump_dir}")
    corpus = prepare_data(settings, list_recordings(settings), CPU)
    item, wanted = corpus.items["train"][0], ["content", "mel"]
    trained = [corpus.training_example(item, wanted, seed).features for seed in range(30)]
    validated = [corpus.example(item, wanted, seed).features for seed in range(30)]
    contents = {one["content"].tobytes() for one in trained}
    assert len(contents) == 3 and len({one["mel"].tobytes() for one in trained + validated}) == 1
    (own,) = {one["content"].tobytes() for one in validated}
    assert own in contents


@pytest.mark.slow
def test_a_spliced_item_takes_each_stretch_whole_from_one_of_its_contents(small_corpus, dump_dir):
    overrides = ["perturbation={copies: 2, splice: 0.5}", f"data={small_corpus}", f"dump_dir={dump_dir}"]
    corpus = prepare_data(settings := tiny_settings("flow", *overrides), list_recordings(settings), CPU)
    item, size = corpus.items["train"][0], round(0.5 / corpus.content_clock.period)
    contents = corpus.store.read(item.audio_hash, ["content", "contenta", "contentb"])
    spliced = corpus.training_example(item, ["content"], 1).features["content"]
    origins = [
        [name for name, one in contents.items() if np.array_equal(one[start:][:size], spliced[start:][:size])]
        for start in range(0, len(spliced), size)
    ]
    assert all(origins) and len({names[0] for names in origins}) > 1


@pytest.mark.parametrize("samples", [1, 16000])
def test_varied_copies_differ_repeat_and_keep_the_length(samples):
    settings, audio = PerturbationSettings(room=1, varied=True), Audio(tone(150, 1).samples[-samples:], 16000)
    first, again, second = (PerturbedContent(lambda one: one.samples, settings, number)(audio) for number in (0, 0, 1))
    assert len(first) == samples and np.isfinite([first, second]).all() and (first == again).all()
    assert samples == 1 or not np.allclose(first, second, atol=0.01)
