from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.distributions import Categorical, MixtureSameFamily, SigmoidTransform, TransformedDistribution, Uniform
from torch.distributions.transforms import AffineTransform
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from decoder.base import Step
from decoder.layers.tacotron import Prenet, PrenetSettings
from decoder.taco_ar.encoder import BidirectionalLstm
from decoder.taco_ar.settings import ScheduledSamplingSettings
from decoder.taco_mol.attention import Mixture
from decoder.taco_mol.network import Decoded
from tests.helpers import fresh_voice, made_up_batch, steady_settings


def untrained(model, *overrides, lengths=(23, 9)):
    """With the prenet's weights raised, so that what is fed back plainly matters."""
    settings = steady_settings(model, *overrides)
    trainer = fresh_voice(settings).trainer.eval().requires_grad_(False)
    for parameter in trainer.network.prenet.parameters():
        parameter *= 4
    return trainer, made_up_batch(settings, lengths)


def calls_of(module):
    calls = []
    module.register_forward_hook(lambda _, inputs, output: calls.append(inputs))
    return calls


def test_stepwise_ar_decoding_equals_teacher_forcing_on_its_own_frames():
    trainer, batch = untrained("taco_ar")
    made = trainer.synthesize(batch)
    valid = batch.mask[..., 0]
    torch.testing.assert_close(trainer.network(replace(batch, mel=made))[valid], made[valid])
    assert not torch.allclose(trainer.network(batch)[valid], made[valid], atol=1e-2)


def test_stepwise_mol_decoding_equals_teacher_forcing_on_its_own_frames():
    trainer, batch = untrained("taco_mol", lengths=[23])
    network = trainer.network
    frames, stop, alignment = network.generate(batch, max_drift=100, keep_length=False)
    made = Decoded(frames[:, :24], stop[:, :8], alignment[:, :8])
    forced = network(replace(batch, mel=network.log_mels(made.frames, batch.mask)[0]))
    torch.testing.assert_close(forced, made)
    assert not torch.allclose(network(batch).frames, made.frames, atol=1e-3)


@pytest.mark.parametrize(("model", "steps"), [("taco_ar", 23), ("taco_mol", 8)])
def test_teacher_forcing_calls_each_lstm_once(model, steps):
    trainer, batch = untrained(model)
    calls = [calls_of(module) for name, module in trainer.named_modules() if isinstance(module, torch.nn.LSTM)]
    trainer.losses("generator", batch, Step(0))
    assert {len(made) for made in calls} == {1}
    assert calls[-1][0][0].size(1) == steps


def test_the_bidirectional_lstm_is_torchs_own_on_packed_sequences():
    ours, theirs = BidirectionalLstm(3, 8), torch.nn.LSTM(3, 4, batch_first=True, bidirectional=True)
    backward = {f"{name}_reverse": weight for name, weight in ours.backward.lstm.state_dict().items()}
    theirs.load_state_dict({**ours.onward.lstm.state_dict(), **backward})
    frames, lengths = torch.randn(3, 7, 3), torch.tensor([7, 4, 1])
    valid = torch.arange(7) < lengths[:, None]
    expected, _ = pad_packed_sequence(theirs(pack_padded_sequence(frames, lengths, True))[0], True)
    torch.testing.assert_close(ours(frames, valid[..., None])[valid], expected[valid])


def test_prenet_dropout_has_its_rate_stays_on_in_synthesis_and_follows_the_seed():
    trainer, batch = untrained("taco_ar", lengths=[200])
    gains = Prenet(80, PrenetSettings(dropout=0.3)).eval().draw_gains(batch)
    assert (gains == 0).float().mean().item() == pytest.approx(0.3, abs=0.01)
    assert gains.mean().item() == pytest.approx(1, abs=0.01)
    assert not torch.allclose(trainer.synthesize(batch), trainer.synthesize(replace(batch, seeds=(7,))), atol=1e-3)


def test_scheduled_sampling_follows_its_schedule():
    schedule = ScheduledSamplingSettings(rate=0.4, start_step=10, ramp_steps=20)
    assert [schedule.rate_at(step) for step in (0, 10, 20, 30, 99)] == pytest.approx([0, 0, 0.2, 0.4, 0.4])


def test_scheduled_sampling_feeds_back_its_share_of_the_first_pass_and_only_in_training():
    trainer, batch = untrained("taco_ar", "decoder_params.scheduled_sampling.rate=0.25", lengths=[400])
    first_pass = trainer.network.scale.standardise(trainer.network(batch))[0, :-1]
    calls = calls_of(trainer.network.prenet)
    trainer.losses("generator", batch, Step(9))
    assert len(calls) == 1
    trainer.train().losses("generator", batch, Step(9))
    real, mixed = (inputs[0][0, 1:] for inputs in calls[1:])
    swapped = (real != mixed).any(dim=1)
    assert swapped.float().mean().item() == pytest.approx(0.25, abs=0.06)
    torch.testing.assert_close(mixed[swapped], first_pass[swapped])


def test_attention_weights_are_the_mixtures_probabilities_and_sum_to_its_mass():
    torch.manual_seed(0)
    mixture = Mixture(torch.randn(6, 3).softmax(dim=1), 14 * torch.rand(6, 3) - 2, 0.1 + torch.rand(6, 3))
    logistics = TransformedDistribution(
        Uniform(torch.zeros(6, 3), torch.ones(6, 3)),
        [SigmoidTransform().inv, AffineTransform(mixture.means, mixture.scales)],
    )
    places = MixtureSameFamily(Categorical(mixture.shares), logistics).sample((100_000,)).round()
    observed = (places[..., None] == torch.arange(10)).float().mean(dim=0)
    torch.testing.assert_close(mixture.weights(10), observed, rtol=0, atol=0.006)
    torch.testing.assert_close(mixture.weights(10).sum(dim=1), observed.sum(dim=1), rtol=0, atol=0.006)
    inside = mixture._replace(means=mixture.means + 40)
    torch.testing.assert_close(inside.weights(100).sum(dim=1), torch.ones(6))


@pytest.mark.parametrize("advance", [-200.0, 0.0, 200.0], ids=["stuck", "steady", "racing"])
@pytest.mark.parametrize("stop", [-50.0, 50.0], ids=["never stops", "always stops"])
@pytest.mark.parametrize("frames", [1, 121])
def test_decoding_is_bounded_whatever_the_weights_want(advance, stop, frames):
    trainer, batch = untrained("taco_mol", lengths=[frames])
    network, drift = trainer.network, trainer.sampling.max_drift
    network.attention.to_mixture.bias[2:4] = advance
    network.to_stop.bias[:] = stop
    attended = (network.generate(batch, drift).alignment[0].argmax(dim=1) + 0.5) * network.downsampling
    on_time = (torch.arange(len(attended)) + 0.5) * network.reduction
    assert (attended - on_time).abs().max() <= drift + network.downsampling
    assert 0 <= attended[-1] - frames <= network.downsampling  # the end of the source is reached
    assert trainer.synthesize(batch).size(1) == frames
    assert abs(trainer.synthesize_freely(batch).size(1) - frames) <= drift + network.downsampling + network.reduction


def test_the_stop_token_decides_a_free_length():
    trainer, batch = untrained("taco_mol", lengths=[121])
    lengths = []
    for stop in (50.0, -50.0):
        trainer.network.to_stop.bias[:] = stop
        lengths.append(trainer.synthesize_freely(batch).size(1))
    assert lengths[0] < lengths[1]


def test_the_alignment_plot_shows_the_weights_in_seconds():
    trainer, batch = untrained("taco_mol", lengths=[120])
    (image,) = trainer.figures(batch)["alignment"].axes[0].images
    assert image.get_extent() == pytest.approx([0, 1.2, 0, 1.2])
    np.testing.assert_allclose(image.get_array().T, trainer.network.generate(batch, 6).alignment[0])
