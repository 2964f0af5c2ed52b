import math

import pytest
import torch

from decoder.grad_tts.settings import UNetSettings
from decoder.grad_tts.unet import UNet
from decoder.layers.convolution import MaskedConv
from decoder.layers.gated import GatedStack
from decoder.layers.masking import interpolate_frames
from decoder.layers.transformer import Transformer, TransformerSettings
from decoder.waveform.excitation import pitch_phase, pulse_train


@pytest.mark.parametrize(("kernel", "groups", "dilation"), [(1, 1, 1), (3, 1, 1), (7, 4, 1), (3, 1, 16)])
def test_the_channels_last_convolution_is_torchs_own(kernel, groups, dilation):
    layer, frames = MaskedConv(4, 8, kernel, groups, dilation), torch.randn(2, 9, 4)
    expected = layer.conv(frames.transpose(1, 2)).transpose(1, 2)
    torch.testing.assert_close(layer(frames, torch.ones(2, 9, 1, dtype=torch.bool)), expected)


def test_a_windowed_transformer_treats_a_crop_as_it_does_the_whole_and_knows_order():
    torch.manual_seed(0)
    settings = TransformerSettings(layers=2, filter_channels=8, kernels=(1, 1), window=3)
    transformer = Transformer(8, settings).eval()
    frames, mask = torch.randn(1, 400, 8), torch.ones(1, 400, 1, dtype=torch.bool)
    whole = transformer(frames, mask)
    torch.testing.assert_close(
        transformer(frames[:, 350:380], mask[:, :30])[:, 6:24], whole[:, 356:374], atol=1e-4, rtol=0
    )
    assert not torch.allclose(transformer(frames.flip(1), mask).flip(1), whole, atol=1e-3)


def test_the_source_is_the_sum_of_harmonics_even_after_half_a_minute():
    hz, count, mask = 210.0, 38, torch.ones(1, 3000, 1, dtype=torch.bool)
    source = pulse_train(*pitch_phase(torch.full((1, 3000), hz), mask, 160, 16000), 16000)[0, -1000:]
    turns = hz / 16000 * torch.arange(479_001, 480_001, dtype=torch.float64)
    expected = sum(torch.cos(2 * math.pi * k * turns) for k in range(1, count + 1)) * math.sqrt(2 / count)
    torch.testing.assert_close(source, expected.float(), rtol=0, atol=1e-3)


def test_the_gated_stack_sees_as_far_as_its_dilations_reach():
    torch.manual_seed(0)
    frames, mask = torch.randn(1, 41, 4, requires_grad=True), torch.ones(1, 41, 1, dtype=torch.bool)
    GatedStack(4, 5, 3, dilation_cycle=3)(frames, mask, [torch.zeros(1, 1, 8)] * 5)[0, 20].sum().backward()
    reach = 1 + 2 + 4 + 1 + 2
    assert frames.grad[0].any(dim=1).nonzero().flatten().tolist() == list(range(20 - reach, 21 + reach))


def test_frames_are_joined_by_lines_and_the_last_is_held():
    frames, mask = torch.tensor([[[0.0], [4.0], [torch.nan]]]), torch.tensor([[[True], [True], [False]]])
    assert interpolate_frames(frames, mask, 4).flatten().tolist() == [0, 1, 2, 3] + [4] * 8


def test_the_u_net_takes_bands_that_do_not_halve_evenly():
    unet, spectrum = UNet(UNetSettings(channels=(4, 4, 4), blocks=1), speaker_dim=2), torch.randn(1, 7, 21)
    mask = torch.ones(1, 7, 1, dtype=torch.bool)
    assert unet(spectrum, spectrum, mask, torch.ones(1), torch.ones(1, 2)).shape == spectrum.shape
