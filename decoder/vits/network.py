"""VITS's encoders, flow and generator, which are all of it but the discriminators."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from decoder.base import Setup
from decoder.conditioning import Conditioning
from decoder.layers.masking import frame_l1, masked, sample_mask
from decoder.layers.slices import Slices
from decoder.layers.transformer import Transformer
from decoder.vits.flow import Flow
from decoder.vits.hifigan import HifiGan
from decoder.vits.settings import HifiGanSettings, VITSSettings
from decoder.vits.source_filter import FilterGenerator, MelGenerator
from decoder.vits.wavenet import WaveNet
from util.audio.spectrum import Spectrogram
from util.batch import Batch

# Log magnitudes of levelled speech lie about here; the posterior encoder gets them standardised.
_LOG_MAGNITUDE_MEAN, _LOG_MAGNITUDE_DEVIATION = -3.5, 2.0


class Gaussian(NamedTuple):
    """A diagonal Gaussian, whose mean and log deviation are (B, T, C)."""

    mean: Tensor
    log_deviation: Tensor

    @classmethod
    def split(cls, statistics: Tensor) -> "Gaussian":
        return cls(*statistics.float().chunk(2, dim=2))

    def sample(self, noise: Tensor) -> Tensor:
        return self.mean + noise * self.log_deviation.exp()


def kl_divergence(flowed: Tensor, posterior: Gaussian, prior: Gaussian) -> Tensor:
    """Estimate each frame's KL(posterior, prior) (B, T, 1) from one sample of the posterior after the flow."""
    squared_distance = (flowed - prior.mean).square() * torch.exp(-2 * prior.log_deviation)
    return (prior.log_deviation - posterior.log_deviation - 0.5 + 0.5 * squared_distance).sum(dim=2, keepdim=True)


class VITS(nn.Module):
    def __init__(self, settings: VITSSettings, setup: Setup) -> None:
        super().__init__()
        self.settings, self.hop = settings, setup.spectrum.hop_length
        latent, posterior, speaker_dim = settings.latent_channels, settings.posterior, setup.speaker_dim
        self.spectrogram = Spectrogram(setup.spectrum)
        self.conditioning = Conditioning(setup, settings.width)
        self.prior_encoder = Transformer(
            settings.width, settings.prior, speaker_dim if settings.prior_knows_speaker else None
        )
        self.to_prior = nn.Linear(settings.width, 2 * latent)
        self.posterior_encoder = WaveNet(
            setup.spectrum.bins, 2 * latent, posterior.channels, posterior.layers, posterior.kernel, speaker_dim
        )
        self.flow = Flow(latent, settings.flow, speaker_dim)
        self.generator: HifiGan | MelGenerator | FilterGenerator
        if isinstance(settings.generator, HifiGanSettings):
            self.generator = HifiGan(latent, settings.generator, speaker_dim)
        elif settings.generator.predicts == "mel":
            self.generator = MelGenerator(latent, settings.width, settings.generator, setup)
        else:
            self.generator = FilterGenerator(latent, settings.generator, setup)

    def forward(self, batch: Batch, slices: Slices, renders: bool) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """Return the real slices (B, S * hop), those generated from the posterior, and losses summed over frames.

        Unless `renders` is set, a generator whose loss needs no samples leaves the generated slices empty.
        """
        frames, speaker = self.conditioning(batch)
        if self.training and self.settings.speaker_dropout:
            speaker = speaker * (batch.uniform("speaker dropout") >= self.settings.speaker_dropout)[:, None]
        (encoded, prior), posterior = self._prior(frames, batch.mask, speaker), self._posterior(batch, speaker)
        latent = posterior.sample(batch.noise(self.settings.latent_channels, "posterior"))
        kl = kl_divergence(self.flow(latent, batch.mask, speaker), posterior, prior)
        real = slices.of(batch.wave.unflatten(1, (-1, self.hop))).flatten(1)
        if isinstance(self.generator, MelGenerator):
            controls = self.generator(latent, encoded, batch.mask, speaker)
            mel, generated = frame_l1(controls[..., : batch.mel.size(2)], batch.mel, batch.mask), real[:, :0]
            if renders:
                excitation = slices.of(self._excitation(batch))
                generated = self.generator.render(slices.of(controls), excitation, slices.mask, real)
        else:
            generated = self._generate(latent, speaker, batch, slices)
            made, wanted = (self.spectrogram.log_mel(wave, slices.mask) for wave in (generated, real))
            mel = frame_l1(made, wanted, slices.mask)
        return real, generated, {"mel": mel, "kl": masked(kl, batch.mask).sum()}

    def synthesize(self, batch: Batch) -> Tensor:
        """Generate samples (B, T * hop) from the prior."""
        sampling, (frames, speaker) = self.settings.sampling, self.conditioning(batch)
        noise = sampling.temperature * batch.noise(self.settings.latent_channels, "prior")

        def decoded(speaker: Tensor) -> Tensor:
            """Return the controls of a `MelGenerator`, or for any other generator the latent."""
            encoded, prior = self._prior(frames, batch.mask, speaker)
            latent = self.flow.inverse(prior.sample(noise), batch.mask, speaker)
            is_raw = not isinstance(self.generator, MelGenerator)
            return latent if is_raw else self.generator(latent, encoded, batch.mask, speaker)

        controls = decoded(speaker)
        if sampling.guidance:
            controls = controls.lerp(decoded(torch.zeros_like(speaker)), -sampling.guidance)
        if not isinstance(self.generator, MelGenerator):
            return self._generate(controls, speaker, batch)
        return self.generator.render(controls, self._excitation(batch), batch.mask, postfilter=sampling.postfilter)

    def _prior(self, frames: Tensor, mask: Tensor, speaker: Tensor) -> tuple[Tensor, Gaussian]:
        frames = self.prior_encoder(frames, mask, speaker if self.settings.prior_knows_speaker else None)
        return frames, Gaussian.split(self.to_prior(frames))

    def _posterior(self, batch: Batch, speaker: Tensor) -> Gaussian:
        magnitude = self.spectrogram.magnitude(masked(batch.wave, sample_mask(batch.mask, self.hop)), batch.mask)
        frames = (self.spectrogram.log(magnitude) - _LOG_MAGNITUDE_MEAN) / _LOG_MAGNITUDE_DEVIATION
        return Gaussian.split(self.posterior_encoder(frames, batch.mask, speaker))

    def _generate(self, latent: Tensor, speaker: Tensor, batch: Batch, slices: Slices | None = None) -> Tensor:
        """Run a generator that goes straight from the latent to samples, on whole items or on their `slices`."""
        inputs = [latent, self._excitation(batch)] if isinstance(self.generator, FilterGenerator) else [latent]
        latent, *excitation = inputs if slices is None else map(slices.of, inputs)
        return self.generator(latent, (slices or batch).mask, speaker, *excitation)

    def _excitation(self, batch: Batch) -> Tensor:
        return torch.cat([batch.pitch[..., None], batch.voiced[..., None], batch.noise(self.hop, "source")], dim=2)
