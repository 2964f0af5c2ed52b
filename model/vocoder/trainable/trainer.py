"""The vocoder's two phases, losses and resynthesis."""

import torch
from torch import Tensor

from decoder.base import Setup
from decoder.layers.slices import Slices
from decoder.waveform.discriminators import Discriminators, PeriodDiscriminator, ResolutionDiscriminator
from decoder.waveform.excitation import phase_locked, pitch_phase
from decoder.waveform.gan import ADVERSARIAL_LOSSES, DISCRIMINATOR_LOSSES, GANTrainer
from decoder.waveform.spectral_loss import SpectralLoss
from model.vocoder.trainable.generator import Generator
from model.vocoder.trainable.settings import EDGE_FRAMES, DiscriminatorSettings, TrainableSettings
from util.batch import Batch


class VocoderTrainer(GANTrainer):
    settings_class = TrainableSettings
    features = frozenset({"prosody", "mel", "wave"})
    loss_weights = {
        "generator": {"mel": 15.0, "spectral": 45.0, **ADVERSARIAL_LOSSES},
        "discriminator": DISCRIMINATOR_LOSSES,
    }
    converts = False

    def __init__(self, settings: TrainableSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.settings, self.sample_rate = settings, setup.spectrum.sample_rate
        self.generator = Generator(settings.generator, setup.spectrum)
        self.discriminators = build_discriminators(settings.discriminator, self.sample_rate)
        self.spectral_loss = SpectralLoss(self.sample_rate)

    def synthesize(self, batch: Batch) -> Tensor:
        cycle = pitch_phase(batch.pitch, batch.mask, self.hop, self.sample_rate)
        noise = batch.noise(self.hop, "source").flatten(1)
        return self.generator.render(batch.mel, _f0(batch), batch.mask, cycle, noise)

    def reconstruct(self, batch: Batch, is_discriminated: bool) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        slices = Slices.draw(batch, self.settings.segment_frames)
        real = slices.of(batch.wave.unflatten(1, (-1, self.hop))).flatten(1)
        f0, noise = slices.of(_f0(batch)), slices.of(batch.noise(self.hop, "source")).flatten(1)
        cycle = pitch_phase(f0[..., 0], slices.mask, self.hop, self.sample_rate)
        cycle = phase_locked(cycle, real, f0[..., 1:], slices.mask)
        generated = self.generator.render(slices.of(batch.mel), f0, slices.mask, cycle, noise)
        # A slice's ends are cut off, which its input mel does not show.
        generated, real = (wave[:, EDGE_FRAMES * self.hop : -EDGE_FRAMES * self.hop] for wave in (generated, real))
        log_mel = self.generator.spectrogram.log_mel
        mel = (log_mel(generated) - log_mel(real)).abs().mean() * len(real)
        losses = {"mel": mel, "spectral": self.spectral_loss(generated, real)}
        return real, generated, losses


def _f0(batch: Batch) -> Tensor:
    return torch.stack([batch.pitch, batch.voiced], dim=2)


def build_discriminators(settings: DiscriminatorSettings, sample_rate: int) -> Discriminators:
    periodic = [
        PeriodDiscriminator.of_widths(period, settings.period_channels, settings.input_gain)
        for period in settings.periods
    ]
    spectral = [ResolutionDiscriminator(ms, sample_rate, settings.spectrum_channels) for ms in settings.windows_ms]
    return Discriminators([*periodic, *spectral])
