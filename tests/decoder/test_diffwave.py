import math
from dataclasses import replace

import pytest
import torch

from dataset.recordings import DEMO_CORPUS
from decoder.base import Step
from decoder.diffwave.priors import build_prior
from decoder.diffwave.source import periodic_signals, pitch_source
from tests.helpers import fresh_voice, made_up_batch, steady_settings, tone, with_nan_padding
from util.audio.reader import read_audio
from util.audio.spectrum import Spectrogram


@pytest.fixture
def settings():
    torch.manual_seed(0)
    return steady_settings("diffwave")


def test_the_energy_prior_has_each_frames_loudness_and_is_undone_exactly(settings):
    batch = made_up_batch(settings, [60])
    batch = with_nan_padding(replace(batch, energy=torch.tensor([[-2.0] * 30 + [-5.0] * 30])), 3)
    prior, noise = build_prior("energy", settings.spectrum), torch.randn(1, 63 * 160)
    shaped = prior.shape(noise, batch, batch.mel)
    assert [shaped[0, first : first + 4000].std().log().item() for first in (0, 5000)] == pytest.approx(
        [-2, -5], abs=0.05
    )
    torch.testing.assert_close(prior.flatten(shaped, batch)[:, :9600], noise[:, :9600])
    assert not shaped[:, 9600:].any()


@pytest.mark.parametrize("level", [1, 0.1])
def test_the_spectrum_prior_gives_any_sample_the_predicted_mel(settings, level):
    batch, prior = made_up_batch(settings, [200]), build_prior("spectrum", settings.spectrum)
    envelope = (-5 + 1.5 * torch.linspace(0, 5, 80).cos()).expand(1, 200, 80)
    shaped = prior.shape(level * torch.randn(1, 200 * 160), batch, envelope)
    found = Spectrogram(settings.spectrum).log_mel(shaped).mean(dim=1)
    torch.testing.assert_close(found, envelope[:, 0], rtol=0, atol=0.25)


def test_speech_flattens_to_about_unit_variance_and_is_shaped_back(settings):
    batch, prior = made_up_batch(settings, [200]), build_prior("spectrum", settings.spectrum)
    wave = torch.tensor(read_audio(DEMO_CORPUS / "john" / "demo_001.opus").at_rate(16000))[None, : 200 * 160]
    flat = prior.flatten(wave, batch)
    assert flat.std().item() == pytest.approx(prior.spread, abs=0.3)
    restored = prior.shape(flat, batch, Spectrogram(settings.spectrum).log_mel(wave))
    assert (restored - wave).norm() < 0.3 * wave.norm()


@pytest.mark.parametrize("lead", [0.0, 1.0, 3.1, -2.0])
def test_the_source_locks_on_to_the_fundamental_even_when_the_tracked_pitch_is_a_little_off(settings, lead):
    batch = replace(made_up_batch(settings, [50]), pitch=torch.full((1, 50), 120.0), voiced=torch.ones(1, 50))
    phase = 2 * math.pi * 122 / 16000 * torch.arange(8000) + lead
    wave = phase.cos() + 2 * (2 * phase + 1).cos()
    _, cosine, sine, _, _ = pitch_source(batch, settings.spectrum, wave[None])[0, 400:-400].T
    torch.testing.assert_close((cosine, sine), (phase[400:-400].cos(), phase[400:-400].sin()), rtol=0, atol=0.05)


def test_echoes_reinforce_what_repeats_at_the_pitch_and_unvoiced_samples_get_nothing(settings):
    voiced = torch.tensor([[1.0] * 40 + [0.0] * 10])
    batch = replace(made_up_batch(settings, [50]), pitch=torch.full((1, 50), 123.0), voiced=voiced)
    wave = torch.tensor(tone(123, 0.5).samples)[None]
    signals = periodic_signals(wave, pitch_source(batch, settings.spectrum))[0]
    for echo in signals[400:6000, 3:].T:
        torch.testing.assert_close(echo, math.sqrt(2) * wave[0, 400:6000], rtol=0, atol=2e-3)
    assert not signals[6400:].any()


def test_the_speaker_is_projected_once_an_item_and_the_content_once_a_frame(settings):
    trainer, shapes = fresh_voice(settings).trainer, []
    for layer in (trainer.denoiser.from_item, trainer.denoiser.from_frames):
        layer.register_forward_hook(lambda _, inputs, output: shapes.append(output.shape[:-1]))
    trainer.losses("generator", made_up_batch(settings, [30, 20]), Step(0))
    assert shapes == [(2,), (2, 10)]


@pytest.mark.parametrize(("fast", "steps"), [("true", 3), ("false", 10)])
def test_sampling_visits_only_steps_that_training_does(fast, steps):
    settings = steady_settings("diffwave", f"decoder_params.sampling.fast={fast}")
    voice, seen = fresh_voice(settings), []
    voice.trainer.denoiser.step.register_forward_hook(lambda _, inputs, output: seen.extend(inputs[0].tolist()))
    voice.trainer.losses("generator", made_up_batch(settings, [1] * 80), Step(0))
    assert set(seen) == set(range(10))
    seen.clear()
    voice.synthesize(made_up_batch(settings, [3]))
    assert len(set(seen)) == steps and seen == sorted(seen, reverse=True) and 0 <= seen[-1] < seen[0] <= 9
