"""VITS's two phases, losses and synthesis."""

import math
from itertools import pairwise

from torch import Tensor

from decoder.base import Setup
from decoder.layers.slices import Slices
from decoder.vits.network import VITS
from decoder.vits.settings import (
    SCALE_GROUP_CHANNELS,
    DiscriminatorSettings,
    HifiGanSettings,
    VITSSettings,
)
from decoder.vits.source_filter import MelGenerator
from decoder.waveform.discriminators import Discriminators, PeriodDiscriminator, row_conv
from decoder.waveform.gan import ADVERSARIAL_LOSSES, DISCRIMINATOR_LOSSES, GANTrainer
from util.audio.spectrum import Spectrum
from util.batch import Batch
from util.errors import TimbrelError
from util.log import log


class VITSTrainer(GANTrainer):
    settings_class = VITSSettings
    features = frozenset({"content", "prosody", "mel", "wave"})
    loss_weights = {
        "generator": {"mel": 45.0, "kl": 1.0, **ADVERSARIAL_LOSSES},
        "discriminator": DISCRIMINATOR_LOSSES,
    }

    def __init__(self, settings: VITSSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.settings = settings
        self.network = VITS(settings, setup)
        if settings.sampling.postfilter and not isinstance(self.network.generator, MelGenerator):
            log.warning("Ignoring sampling.postfilter, which is for a generator with `predicts: mel`.")
        self.discriminators = build_discriminators(settings.discriminator)

    @classmethod
    def check(cls, settings: VITSSettings, spectrum: Spectrum) -> None:
        if isinstance(settings.generator, HifiGanSettings):
            product = math.prod(settings.generator.upsample_rates)
            if product != spectrum.hop_length:
                raise TimbrelError(
                    f"decoder_params.generator.upsample_rates multiply to {product}, "
                    f"but spectrum.hop_length is {spectrum.hop_length}. Make them equal."
                )

    def loss_count(self, name: str, batch: Batch) -> int:
        if name == "kl" or (name == "mel" and isinstance(self.network.generator, MelGenerator)):
            return sum(batch.lengths)
        if name == "mel":
            return Slices.count(batch, self.settings.segment_frames)
        return super().loss_count(name, batch)

    def synthesize(self, batch: Batch) -> Tensor:
        return self.network.synthesize(batch)

    def reconstruct(self, batch: Batch, is_discriminated: bool) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        return self.network(batch, Slices.draw(batch, self.settings.segment_frames), is_discriminated)


def build_discriminators(settings: DiscriminatorSettings) -> Discriminators:
    periodic = [
        PeriodDiscriminator.of_widths(period, settings.period_channels, settings.input_gain)
        for period in settings.periods
    ]
    channels = settings.scale_channels
    strided = [
        row_conv(inputs, outputs, 41, stride=4, groups=inputs // SCALE_GROUP_CHANNELS)
        for inputs, outputs in pairwise(channels)
    ]
    scale = [row_conv(1, channels[0], 15), *strided, row_conv(channels[-1], channels[-1], 5)]
    return Discriminators(
        [PeriodDiscriminator(1, [*scale, row_conv(channels[-1], 1, 3)], settings.input_gain), *periodic]
    )
