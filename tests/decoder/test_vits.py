import pytest
import torch
from torch.distributions import Normal
from torch.distributions import kl_divergence as exact_kl

from decoder.vits.flow import Flow
from decoder.vits.network import Gaussian, kl_divergence
from decoder.vits.settings import FlowSettings


def test_the_flow_inverts_and_keeps_volume():
    torch.manual_seed(0)
    flow = Flow(4, FlowSettings(couplings=3, channels=8, layers=2), speaker_dim=3)
    for parameter in flow.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    latent, mask, speaker = torch.randn(1, 5, 4), torch.ones(1, 5, 1, dtype=torch.bool), torch.randn(1, 3)
    flowed = flow(latent, mask, speaker)
    assert (flowed.sort().values - latent.sort().values).abs().mean() > 0.1
    torch.testing.assert_close(flow.inverse(flowed, mask, speaker), latent)
    jacobian = torch.autograd.functional.jacobian(lambda values: flow(values, mask, speaker), latent)
    assert jacobian.reshape(20, 20).det().abs().item() == pytest.approx(1, abs=1e-3)


def test_the_kl_estimate_averages_to_the_exact_divergence():
    torch.manual_seed(0)
    posterior, prior = (Gaussian(*(0.5 * torch.randn(2, 1, 1, 6))) for _ in range(2))
    estimate = kl_divergence(posterior.sample(torch.randn(1, 200_000, 6)), posterior, prior).mean()
    exact = exact_kl(*(Normal(one.mean, one.log_deviation.exp()) for one in (posterior, prior))).sum()
    assert estimate.item() == pytest.approx(exact.item(), rel=0.02)
