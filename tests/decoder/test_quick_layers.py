"""Each layer that is written for speed, against the plain form of the same sum."""

import pytest
import torch
from torch import nn

from decoder.diffwave.denoiser import _upsampled
from decoder.grad_tts.unet import _LinearAttention
from decoder.layers.convolution import convolve
from decoder.layers.dropout import Dropout
from decoder.layers.gated import GatedStack
from decoder.layers.image_convolution import Geometry, _Convolution, as_image_weight
from decoder.layers.masking import interpolate_frames
from decoder.layers.transformer import _attention
from decoder.taco_mol.unrolling import cell_step, cell_steps
from decoder.waveform.excitation import pitch_phase
from util.audio.spectrum import overlap_add

MASK = (torch.arange(6) < torch.tensor([[6], [4]]))[..., None]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_same_with_gradients(found, expected, inputs):
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)
    direction = torch.randn_like(expected)
    gradients = (torch.autograd.grad(one, inputs, direction) for one in (found, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_the_gated_stack():
    stack, frames = GatedStack(4, 3, 3, 2, 0.7), torch.randn(2, 6, 4, requires_grad=True)
    shifts, hidden, total = torch.randn(3, 2, 1, 8), frames, 0
    for layer, shift in enumerate(shifts):
        signal, opening = (stack.gates[layer](hidden, MASK) + shift).chunk(2, dim=2)
        gated = signal.tanh() * opening.sigmoid()
        total = total + stack.skips[layer](gated)
        hidden = 0.7 * (hidden + stack.residuals[layer](gated)) if layer < 2 else None
    assert_same_with_gradients(stack(frames, MASK, shifts), total, [frames, *stack.parameters()])


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Conv2d(3, 4, 3, padding=1),
        lambda: nn.Conv2d(1, 4, (1, 5), padding=(0, 2), bias=False),
        lambda: nn.Conv2d(3, 1, (2, 3), dilation=(2, 3)),
        lambda: nn.Conv2d(3, 4, (1, 3), padding=(0, 16), dilation=(1, 16)),
        lambda: nn.Conv2d(3, 4, (3, 5), (1, 3), (1, 2)),
        lambda: nn.ConvTranspose2d(3, 4, 4, 2, 1),
    ],
)
def test_the_gradient_of_a_convolutions_weights(make):
    conv = make()
    image = torch.randn(2, 5, 9, conv.in_channels, requires_grad=True).permute(0, 3, 1, 2)
    found = _Convolution.apply(image, as_image_weight(conv.weight), conv.bias, Geometry.of(conv))
    assert_same_with_gradients(found, conv(image), [image, *conv.parameters()])


def test_diffwaves_upsampling():
    shifts = torch.randn(2, 6, 8, requires_grad=True)
    found = torch.cat(list(_upsampled(shifts, MASK, 5, layers=2)), dim=2)
    assert_same_with_gradients(found, interpolate_frames(shifts, MASK, 5), [shifts])


def test_linear_attention():
    attention, image = _LinearAttention(5), torch.randn(2, 6, 3, 5, requires_grad=True)
    nn.init.normal_(attention.out.weight, std=0.3)
    query, key, value = attention.project(nn.functional.layer_norm(image, [3, 5])).chunk(3, dim=3)
    key = key.masked_fill(~MASK[..., None], -torch.inf).flatten(1, 2).softmax(dim=1)
    query, key, value = (part.reshape(2, 18, 4, 32) for part in (query, key, value))
    expected = attention.out(torch.einsum("bnhk,bmhk,bmhv->bnhv", query, key, value).reshape(2, 6, 3, -1))
    assert_same_with_gradients(attention(image, MASK[..., None]), expected, [image, *attention.parameters()])


def test_the_unrolled_lstm_cell():
    cell, known = nn.LSTMCell(3 + 4, 4), torch.randn(2, 5, 3, requires_grad=True)

    def unrolled(steps):
        states = [(torch.zeros(2, 4), torch.zeros(2, 4))]
        for step in steps:
            states.append(step(states[-1][1].sin(), states[-1]))
        return torch.stack([hidden for hidden, _ in states])

    plain = unrolled(cell_step(cell, one) for one in known.unbind(1))
    assert_same_with_gradients(unrolled(cell_steps(cell, known)), plain, [known, *cell.parameters()])


@pytest.mark.parametrize("kind", [nn.Conv1d, nn.ConvTranspose1d])
def test_a_strided_convolution(kind):
    conv, frames = kind(4, 2, 5, stride=3, padding=1), torch.randn(2, 11, 4, requires_grad=True)
    assert_same_with_gradients(convolve(conv, frames), conv(frames.mT).mT, [frames, *conv.parameters()])


@pytest.mark.parametrize(("size", "hop"), [(8, 2), (7, 3), (4, 4)])
def test_overlap_add(size, hop):
    frames = torch.randn(2, 5, size, requires_grad=True)
    folded = nn.functional.fold(frames.mT, (1, 4 * hop + size), (1, size), stride=(1, hop))
    assert_same_with_gradients(overlap_add(frames, hop), folded[:, 0, 0], [frames])


def test_the_oscillators_closed_form():
    pitch = 100 + 300 * torch.rand(2, 6)
    hz = interpolate_frames(pitch[..., None], MASK, 160)[..., 0]
    cycle, phase = pitch_phase(pitch, MASK, 160, 16000), 2 * torch.pi * hz.double().cumsum(dim=1) / 16000
    torch.testing.assert_close(cycle.hz, hz)
    assert ((cycle.phase - phase) / 2).sin().abs().max() < 1e-4


def test_attention_in_bfloat16():
    parts, visible = torch.randn(3, 2, 2, 6, 8), MASK.mT[:, None]
    found = _attention(*parts.bfloat16(), visible).float()
    torch.testing.assert_close(found, _attention(*parts, visible), atol=0.03, rtol=0)


def test_dropout_drops_its_share_and_keeps_the_mean():
    dropout, ones = Dropout(0.3), torch.ones(301, 333)
    assert (dropout(ones) == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    assert dropout(ones).mean() == pytest.approx(1, abs=0.01) and torch.equal(dropout.eval()(ones), ones)
