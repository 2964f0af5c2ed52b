"""VITS's two phases, losses and synthesis."""

import math
from collections.abc import Mapping
from functools import partial

from torch import Tensor

from decoder.base import Phase, Setup, Step, Trainer
from decoder.layers.masking import frame_l1
from decoder.layers.slices import Slices
from decoder.vits.discriminators import build_discriminators
from decoder.vits.network import Synthesizer
from decoder.vits.settings import HifiGanSettings, VITSSettings
from util.batch import Batch
from util.errors import TimbrelError
from util.spectrum import Spectrum


class VITSTrainer(Trainer):
    settings_class = VITSSettings
    features = frozenset({"content", "prosody", "wave"})
    loss_weights = {
        "generator": {"mel": 45.0, "kl": 1.0, "adversarial": 1.0, "feature_matching": 2.0},
        "discriminator": {"discriminator": 1.0},
    }
    output = "wave"

    def __init__(self, settings: VITSSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.settings, self.hop = settings, setup.spectrum.hop_length
        self.network = Synthesizer(settings, setup)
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

    def phases(self) -> Mapping[str, Phase]:
        return {
            "generator": Phase([self.network]),
            "discriminator": Phase([self.discriminators], self.settings.discriminator.start_step, averaged=False),
        }

    def losses(self, phase: str, batch: Batch, step: Step) -> dict[str, Tensor]:
        return self._generator_losses(batch, step) if phase == "generator" else self.discriminators.own_losses(step)

    def loss_count(self, name: str, batch: Batch) -> int:
        if name == "kl":
            return sum(batch.lengths)
        if name == "mel":
            return Slices.count(batch, self.settings.segment_frames)
        return len(batch.lengths)

    def synthesize(self, batch: Batch) -> Tensor:
        return self.network.synthesize(batch)

    def _generator_losses(self, batch: Batch, step: Step) -> dict[str, Tensor]:
        slices = Slices.draw(batch, self.settings.segment_frames)
        generated, kl = self.network(batch, slices)
        real = slices.of(batch.wave.unflatten(1, (-1, self.hop))).flatten(1)
        log_mel = partial(self.network.spectrogram.log_mel, mask=slices.mask)
        losses = {"mel": frame_l1(log_mel(generated), log_mel(real), slices.mask), "kl": kl}
        if step.number < self.settings.discriminator.start_step:
            return losses
        judged = (self.settings.discriminator.frames or self.settings.segment_frames) * self.hop
        return losses | self.discriminators.generator_losses(real, generated, judged, step)
