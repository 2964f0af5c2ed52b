"""VITS's discriminators: one of scale, and one a period."""

from itertools import pairwise

from decoder.layers.adversarial import Discriminators, PeriodDiscriminator, row_conv
from decoder.vits.settings import SCALE_GROUP_CHANNELS, DiscriminatorSettings


def build_discriminators(settings: DiscriminatorSettings) -> Discriminators:
    periodic = [PeriodDiscriminator.of_widths(period, settings.period_channels) for period in settings.periods]
    channels = settings.scale_channels
    strided = [
        row_conv(inputs, outputs, 41, stride=4, groups=inputs // SCALE_GROUP_CHANNELS)
        for inputs, outputs in pairwise(channels)
    ]
    scale = [row_conv(1, channels[0], 15), *strided, row_conv(channels[-1], channels[-1], 5)]
    return Discriminators([PeriodDiscriminator(1, [*scale, row_conv(channels[-1], 1, 3)]), *periodic])
