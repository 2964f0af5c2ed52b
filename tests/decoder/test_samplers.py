"""Given the exact score or velocity of a Gaussian, worked out here, a sampler must give that Gaussian."""

import math

import numpy as np
import pytest
import torch

from decoder.base import Step
from decoder.diffwave.schedule import NoiseSchedule
from decoder.flow.trainer import path_level, path_velocity, solve_euler
from decoder.grad_tts.sde import Sde
from decoder.grad_tts.settings import SamplingSettings
from decoder.layers.diffusion import NoiseLevel
from decoder.layers.mel import PRIOR_SPREAD
from tests.helpers import assert_gaussian, fresh_voice, made_up_batch, steady_settings

MEAN, DEVIATION = 1.5, 0.4
COUNT = 40_000


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def white(_):
    return torch.randn(COUNT)


def exact_noise(noisy, power, mean=MEAN, deviation=DEVIATION):
    """-score * sqrt(1 - power), where the signal has `power` left."""
    return math.sqrt(1 - power) * (noisy - math.sqrt(power) * mean) / (power * deviation**2 + 1 - power)


def grad_tts_noise(noisy, time):
    return exact_noise(noisy, math.exp(-0.05 * time - 0.5 * (20 - 0.05) * time**2))


def test_the_sdes_levels_are_where_simulating_it_leads():
    sde, steps, values = Sde(0.05, 20), 400, torch.full((COUNT,), MEAN)
    for step in range(steps):
        beta_dt = (0.05 + (20 - 0.05) * 0.3 * (step + 0.5) / steps) * 0.3 / steps
        values = values - values * beta_dt / 2 + math.sqrt(beta_dt) * torch.randn(COUNT)
    level = sde.level(torch.tensor(0.3))
    assert_gaussian(values, MEAN * level.signal.item(), level.noise.item(), within=0.02)


@pytest.mark.parametrize("solver", ["ode", "sde"])
def test_grad_tts_recovers_a_gaussian(solver):
    samples = Sde(0.05, 20).sample(grad_tts_noise, white, SamplingSettings(solver=solver, steps=400))
    assert_gaussian(samples, MEAN, DEVIATION, within=0.03)


@pytest.mark.parametrize("solver", ["ode", "sde"])
@pytest.mark.parametrize("steps", [1, 2, 10])
def test_few_steps_keep_the_mean_and_never_blow_up(solver, steps):
    samples = Sde(0.05, 20).sample(grad_tts_noise, white, SamplingSettings(solver=solver, steps=steps))
    assert samples.mean().item() == pytest.approx(MEAN, abs=0.02) and samples.std() < DEVIATION


@pytest.mark.parametrize(("solver", "draws"), [("ode", 1), ("sde", 10)])
def test_temperature_multiplies_all_the_noise_that_a_solver_draws(solver, draws):
    def sample(temperature):
        drawn.clear()
        torch.manual_seed(0)
        settings = SamplingSettings(solver=solver, steps=10, temperature=temperature)
        return Sde(0.05, 20).sample(grad_tts_noise, lambda step: drawn.append(step) or white(step), settings)

    drawn = []
    assert (sample(0.5).std() / sample(1).std()).item() == pytest.approx(0.5, rel=1e-3)
    assert drawn == list(range(draws))


def diffwave_sample(betas, along, deviation):
    """The denoiser is told only the training step, as the network is."""
    powers = np.cumprod(1 - betas)

    def estimate(noisy, step, log_power):
        power = np.exp(np.interp(step, np.arange(len(betas)), np.log(powers)))
        assert power == pytest.approx(math.exp(log_power))
        return exact_noise(noisy, power, deviation=deviation)

    return NoiseSchedule.linear(betas[0], betas[-1], len(betas)).sample(
        estimate, white, NoiseSchedule.of(along), spread=1
    )


def test_diffwaves_full_sampling_recovers_a_gaussian():
    betas = np.linspace(1e-4, 0.02, 1000)
    assert_gaussian(diffwave_sample(betas, betas, DEVIATION), MEAN, DEVIATION, within=0.03)


def test_diffwaves_fast_sampling_is_the_papers_recursion_and_converges_on_the_gaussian():
    betas, fast = np.linspace(1e-4, 0.02, 1000), np.array([0.001, 0.01, 0.05, 0.2, 0.5, 0.7, 0.9])
    found = diffwave_sample(betas, fast, DEVIATION)
    torch.manual_seed(0)
    powers, expected = np.cumprod(1 - fast), torch.randn(COUNT)
    for s in reversed(range(len(fast))):
        noise = exact_noise(expected, powers[s])
        expected = (expected - fast[s] / math.sqrt(1 - powers[s]) * noise) / math.sqrt(1 - fast[s])
        if s:
            expected += math.sqrt((1 - powers[s - 1]) / (1 - powers[s]) * fast[s]) * torch.randn(COUNT)
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)
    # Few steps keep the mean and narrow the spread; levels between the training steps, enough of them, lose neither.
    assert found.mean().item() == pytest.approx(MEAN, abs=0.01) and 0.6 * DEVIATION < found.std() < DEVIATION
    assert_gaussian(diffwave_sample(betas, np.geomspace(1e-4, 0.1, 400), DEVIATION), MEAN, DEVIATION, within=0.03)


def test_diffwave_recovers_quiet_data_from_a_schedule_that_ends_far_short_of_unit_noise():
    schedule = NoiseSchedule.linear(1e-6, 1e-4, 500)

    def estimate(noisy, step, log_power):
        return exact_noise(noisy, math.exp(log_power), mean=0, deviation=0.05)

    assert_gaussian(schedule.sample(estimate, white, schedule, spread=0.05), 0, 0.05, within=0.03)


def test_the_flow_recovers_a_gaussian():
    def velocity(point, time):
        variance = (time * DEVIATION) ** 2 + (1 - time) ** 2
        return MEAN + (time * DEVIATION**2 - (1 - time)) / variance * (point - time * MEAN)

    assert_gaussian(solve_euler(velocity, white(0), 200), MEAN, DEVIATION, within=0.03)
    torch.testing.assert_close(solve_euler(velocity, white(0), 1), torch.full((COUNT,), MEAN))


def test_the_flows_target_is_the_derivative_of_a_path_from_noise_to_data():
    clean, noise = torch.randn(2, 5, dtype=torch.float64)
    at = lambda time: path_level(torch.tensor(time, dtype=torch.float64)).mix(clean, noise)  # noqa: E731
    torch.testing.assert_close(at(0), noise)
    torch.testing.assert_close(at(1), clean, rtol=0, atol=1e-3)
    torch.testing.assert_close((at(0.31) - at(0.3)) / 0.01, path_velocity(clean, noise))


def test_an_estimate_always_adds_up_to_the_input_and_starts_from_the_gaussian_answer():
    level, noisy = NoiseLevel.preserving_variance(torch.tensor(math.log(0.3))), white(0)
    torch.testing.assert_close(level.mix(*level.separate(noisy, DEVIATION, torch.randn_like)), noisy)
    torch.testing.assert_close(level.separate(noisy, DEVIATION, torch.zeros_like).noise, exact_noise(noisy, 0.3, 0))


@pytest.mark.parametrize(
    ("model", "changes"),
    [("grad_tts", "{beta_max: 20, sampling: {solver: ode}}"), ("flow", "{sampling: {guidance: 0}}")],
)
@pytest.mark.slow
def test_a_whole_untrained_decoder_samples_the_gaussian_around_its_prior(model, changes):
    """Its network's output starts at zero, which is the exact answer for that Gaussian."""
    settings = steady_settings(
        model, "decoder_params.sampling={steps: 100, temperature: 1}", f"decoder_params={changes}"
    )
    voice, batch = fresh_voice(settings), made_up_batch(settings, [100])
    frames, speaker = voice.trainer.conditioning(batch)
    _, mean = voice.trainer.prior(frames, batch.mask, speaker)
    assert_gaussian(voice.synthesize(batch) - mean.detach(), 0, PRIOR_SPREAD, within=0.06)


def test_guidance_moves_away_from_what_no_speaker_would_say():
    def one_step(guidance, anonymous=False):
        settings = steady_settings("flow", f"decoder_params.sampling={{steps: 1, guidance: {guidance}}}")
        voice = fresh_voice(settings)
        if anonymous:
            voice.trainer.conditioning.speaker.vectors.data[:] = voice.trainer.no_speaker
        return voice.synthesize(made_up_batch(settings, [9]))

    own, neutral = one_step(0), one_step(0, anonymous=True)
    assert not torch.allclose(own, neutral, atol=1e-2)
    torch.testing.assert_close(one_step(0.7), own + 0.7 * (own - neutral))


def test_the_speaker_is_dropped_at_its_rate_and_only_in_training():
    settings = steady_settings("flow")
    trainer, batch, seen = fresh_voice(settings).trainer, made_up_batch(settings, [1] * 300), []
    trainer.prior.register_forward_hook(lambda _, inputs, output: seen.append(inputs[2]))
    for training in (True, False):
        trainer.train(training).losses("generator", batch, Step(0))
    shares = [(speakers == trainer.no_speaker).all(dim=1).float().mean().item() for speakers in seen]
    assert shares == [pytest.approx(0.3, abs=0.07), 0]
