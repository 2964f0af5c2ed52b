"""The vocoder's two phases, losses and resynthesis."""

from collections.abc import Mapping

import torch
from torch import Tensor

from decoder.base import Phase, Setup, Step, Trainer
from decoder.layers.harmonics import pitch_phase
from decoder.layers.slices import Slices
from model.vocoder.trainable.discriminators import build_discriminators
from model.vocoder.trainable.generator import Generator
from model.vocoder.trainable.locking import locked_phase
from model.vocoder.trainable.settings import EDGE_FRAMES, TrainableSettings
from model.vocoder.trainable.spectral_loss import SpectralLoss
from util.batch import Batch


class VocoderTrainer(Trainer):
    settings_class = TrainableSettings
    features = frozenset({"prosody", "mel", "wave"})
    loss_weights = {
        "generator": {"mel": 15.0, "spectral": 45.0, "adversarial": 1.0, "feature_matching": 2.0},
        "discriminator": {"discriminator": 1.0},
    }
    output = "wave"
    converts = False

    def __init__(self, settings: TrainableSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.settings, self.hop, self.sample_rate = settings, setup.spectrum.hop_length, setup.spectrum.sample_rate
        self.generator = Generator(settings.generator, setup.spectrum)
        self.discriminators = build_discriminators(settings.discriminator, self.sample_rate)
        self.spectral_loss = SpectralLoss(self.sample_rate)

    def phases(self) -> Mapping[str, Phase]:
        return {
            "generator": Phase([self.generator]),
            "discriminator": Phase([self.discriminators], self.settings.discriminator.start_step, averaged=False),
        }

    def losses(self, phase: str, batch: Batch, step: Step) -> dict[str, Tensor]:
        return self._generator_losses(batch, step) if phase == "generator" else self.discriminators.own_losses(step)

    def loss_count(self, name: str, batch: Batch) -> int:
        return len(batch.lengths)

    def synthesize(self, batch: Batch) -> Tensor:
        cycle = pitch_phase(batch.pitch, batch.mask, self.hop, self.sample_rate)
        noise = batch.noise(self.hop, "source").flatten(1)
        return self.generator.render(batch.mel, _melody(batch), batch.mask, cycle, noise)

    def _generator_losses(self, batch: Batch, step: Step) -> dict[str, Tensor]:
        slices = Slices.draw(batch, self.settings.segment_frames)
        real = slices.of(batch.wave.unflatten(1, (-1, self.hop))).flatten(1)
        melody, noise = slices.of(_melody(batch)), slices.of(batch.noise(self.hop, "source")).flatten(1)
        hz, phase = pitch_phase(melody[..., 0], slices.mask, self.hop, self.sample_rate)
        cycle = hz, locked_phase(phase, real, melody[..., 1:], slices.mask)
        generated = self.generator.render(slices.of(batch.mel), melody, slices.mask, cycle, noise)
        # A slice's ends are cut off, which the spectrum that it was given does not show.
        generated, real = (wave[:, EDGE_FRAMES * self.hop : -EDGE_FRAMES * self.hop] for wave in (generated, real))
        log_mel = self.generator.spectrogram.log_mel
        mel = (log_mel(generated) - log_mel(real)).abs().mean() * len(real)
        losses = {"mel": mel, "spectral": self.spectral_loss(generated, real)}
        if step.number < self.settings.discriminator.start_step:
            return losses
        judged = (self.settings.discriminator.frames or self.settings.segment_frames) * self.hop
        return losses | self.discriminators.generator_losses(real, generated, judged, step)


def _melody(batch: Batch) -> Tensor:
    return torch.stack([batch.pitch, batch.voiced], dim=2)
