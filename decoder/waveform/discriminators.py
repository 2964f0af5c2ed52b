"""Discriminators of waveforms, with their least-squares GAN losses and feature matching."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm

from decoder.base import Step
from decoder.layers.image_convolution import Geometry, as_image_weight, convolve_image
from decoder.waveform.spectral_loss import ShortTimeMagnitude

_SLOPE = 0.1
_LOG_MAGNITUDE_MEAN, _LOG_MAGNITUDE_DEVIATION = -5.0, 2.0

Activations = list[list[Tensor]]  # by discriminator and layer; each one's last layer is its score


class Discriminators(nn.Module):
    """A set of discriminators and their losses, each of which is summed over the items."""

    def __init__(self, discriminators: Iterable["Discriminator"]) -> None:
        super().__init__()
        self.judges = nn.ModuleList(discriminators)  # the name is in stored weights

    def forward(self, *waves: Tensor) -> list[Activations]:
        """Return the activations for each of the waveforms (B, N). The first axis of every tensor is B."""
        return [list(one) for one in zip(*(member(*waves) for member in self.judges), strict=True)]

    def generator_losses(self, real: Tensor, generated: Tensor, samples: int, step: Step) -> dict[str, Tensor]:
        """Judge this many `samples` of both waveforms (B, N), and leave those in `step` for `own_losses`."""
        # They come from the middle, since the edges of a generated slice lack context and would give it away.
        length = min(samples, real.size(1))
        real, generated = (wave.narrow(1, (wave.size(1) - length) // 2, length) for wave in (real, generated))
        step.shared.update(real=real, generated=generated.detach())
        # They pass as two batches, so that the real one needs no backward pass.
        on_real, on_generated = self(real, generated)
        return {
            "adversarial": _score_loss([layers[-1] for layers in on_generated], 1),
            "feature_matching": _feature_loss(on_real, on_generated),
        }

    def own_losses(self, step: Step) -> dict[str, Tensor]:
        (activations,) = self(torch.cat([step.shared["real"], step.shared["generated"]]))
        on_real, on_generated = zip(*(layers[-1].chunk(2) for layers in activations), strict=True)
        return {"discriminator": _score_loss(on_real, 1) + _score_loss(on_generated, 0)}


class Discriminator(nn.Module):
    """A stack of 2-D convolutions over an image that a subclass makes of the waveform."""

    def __init__(self, layers: Sequence[nn.Conv2d]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(weight_norm(layer) for layer in layers)

    def as_image(self, wave: Tensor) -> Tensor:
        """Turn samples (B, N) into an image (B, height, width)."""
        raise NotImplementedError

    def forward(self, *waves: Tensor) -> list[list[Tensor]]:
        """Return each wave's activations by layer. The waves share the costly normalisation of the weights."""
        # Channels-last is the fastest layout for these narrow convolutions.
        by_wave = [[self.as_image(wave).contiguous()[..., None].permute(0, 3, 1, 2)] for wave in waves]
        for layer in cast(Iterable[nn.Conv2d], self.layers):
            weight = as_image_weight(layer.weight)
            for signals in by_wave:
                signal = convolve_image(signals[-1], weight, layer.bias, Geometry.of(layer))
                signals.append(signal if layer is self.layers[-1] else nn.functional.leaky_relu_(signal, _SLOPE))
        return [signals[1:] for signals in by_wave]


class PeriodDiscriminator(Discriminator):
    """Folds the waveform into `period` rows and convolves along each."""

    def __init__(self, period: int, layers: Sequence[nn.Conv2d], input_gain: float) -> None:
        super().__init__(layers)
        self.period, self.input_gain = period, input_gain

    @classmethod
    def of_widths(cls, period: int, channels: Sequence[int], input_gain: float) -> "PeriodDiscriminator":
        strided = [row_conv(inputs, outputs, 5, stride=3) for inputs, outputs in pairwise([1, *channels])]
        return cls(
            period, [*strided, row_conv(channels[-1], channels[-1], 5), row_conv(channels[-1], 1, 3)], input_gain
        )

    def as_image(self, wave: Tensor) -> Tensor:
        padded = nn.functional.pad(self.input_gain * wave, (0, -wave.size(1) % self.period))
        return padded.unflatten(1, (-1, self.period)).transpose(1, 2)


def row_conv(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, (1, kernel), (1, stride), (0, kernel // 2), groups=groups)


def _score_loss(scores: Sequence[Tensor], target: float) -> Tensor:
    return torch.stack([_item_sum((score.float() - target).square()) for score in scores]).sum()


def _feature_loss(real: Activations, generated: Activations) -> Tensor:
    pairs = (pair for layers in zip(real, generated, strict=True) for pair in zip(*layers, strict=True))
    return torch.stack([_item_sum((one.float() - other.float()).abs()) for one, other in pairs]).sum()


def _item_sum(error: Tensor) -> Tensor:
    return error.mean() * len(error)


class ResolutionDiscriminator(Discriminator):
    """Convolves the log-magnitude spectrogram at one window length."""

    def __init__(self, window_ms: int, sample_rate: int, channels: int) -> None:
        strided = [nn.Conv2d(inputs, channels, (3, 5), (1, 2), (1, 2)) for inputs in (1, channels, channels)]
        super().__init__([*strided, nn.Conv2d(channels, channels, 3, padding=1), nn.Conv2d(channels, 1, 3, padding=1)])
        self.magnitude = ShortTimeMagnitude(window_ms, sample_rate)

    def as_image(self, wave: Tensor) -> Tensor:
        return (torch.log(self.magnitude(wave)) - _LOG_MAGNITUDE_MEAN) / _LOG_MAGNITUDE_DEVIATION
