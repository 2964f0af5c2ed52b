"""Training a waveform generator against discriminators."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from decoder.base import Phase, Setup, Step, Trainer
from decoder.waveform.discriminators import Discriminators
from util.batch import Batch
from util.config.settings import Settings, Sizes

ADVERSARIAL_LOSSES = {"adversarial": 1.0, "feature_matching": 2.0}  # the generator's, with their default weights
DISCRIMINATOR_LOSSES = {"discriminator": 1.0}


class AdversarialSettings(Settings):
    start_step: NonNegativeInt = 0  # until then, only the reconstruction losses train
    frames: PositiveInt | None = None  # the discriminators see this many in the middle of each slice; None is all
    input_gain: PositiveFloat = 1.0  # at 1, speech is so faint that narrow layers stay almost linear
    periods: Sizes = (2, 3, 5, 7, 11)
    period_channels: Sizes = (32, 128, 512, 1024)


class GANTrainer(Trainer):
    """A trainer with the phases "generator" and "discriminator", whose settings have a section `discriminator`.

    A subclass builds its generator and `discriminators`, and gives its own losses in `reconstruct`.
    """

    output = "wave"
    discriminators: Discriminators

    def __init__(self, settings: Any, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.hop = setup.spectrum.hop_length
        self._adversarial: AdversarialSettings = settings.discriminator

    @abstractmethod
    def reconstruct(self, batch: Batch, is_discriminated: bool) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """Return a real and a generated slice of each item, both (B, N), and the generator's other losses.

        The slices are not read unless the step `is_discriminated`.
        """

    def phases(self) -> Mapping[str, Phase]:
        generator: list[nn.Module] = [one for one in self.children() if one is not self.discriminators]
        return {
            "generator": Phase(generator),
            "discriminator": Phase([self.discriminators], self._adversarial.start_step, averaged=False),
        }

    def losses(self, phase: str, batch: Batch, step: Step) -> dict[str, Tensor]:
        if phase == "discriminator":
            return self.discriminators.own_losses(step)
        is_discriminated = step.number >= self._adversarial.start_step
        real, generated, losses = self.reconstruct(batch, is_discriminated)
        if not is_discriminated:
            return losses
        samples = self._adversarial.frames * self.hop if self._adversarial.frames else real.size(1)
        return losses | self.discriminators.generator_losses(real, generated, samples, step)

    def loss_count(self, name: str, batch: Batch) -> int:
        return len(batch.lengths)
