"""The multi-period and multi-resolution discriminators."""

import torch
from torch import Tensor, nn

from decoder.layers.adversarial import Discriminator, Discriminators, PeriodDiscriminator
from model.vocoder.trainable.settings import DiscriminatorSettings
from model.vocoder.trainable.spectral_loss import ShortTimeMagnitude

_LOG_MAGNITUDE_MEAN, _LOG_MAGNITUDE_DEVIATION = -5.0, 2.0


def build_discriminators(settings: DiscriminatorSettings, sample_rate: int) -> Discriminators:
    periodic = [PeriodDiscriminator.of_widths(period, settings.period_channels) for period in settings.periods]
    spectral = [_SpectrumDiscriminator(ms, sample_rate, settings.spectrum_channels) for ms in settings.windows_ms]
    return Discriminators([*periodic, *spectral])


class _SpectrumDiscriminator(Discriminator):
    def __init__(self, window_ms: int, sample_rate: int, channels: int) -> None:
        strided = [nn.Conv2d(inputs, channels, (3, 5), (1, 2), (1, 2)) for inputs in (1, channels, channels)]
        super().__init__([*strided, nn.Conv2d(channels, channels, 3, padding=1), nn.Conv2d(channels, 1, 3, padding=1)])
        self.magnitude = ShortTimeMagnitude(window_ms, sample_rate)

    def picture(self, wave: Tensor) -> Tensor:
        return (torch.log(self.magnitude(wave)) - _LOG_MAGNITUDE_MEAN) / _LOG_MAGNITUDE_DEVIATION
