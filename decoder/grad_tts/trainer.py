"""Grad-TTS's losses and synthesis."""

import torch
from torch import Tensor

from decoder.base import Setup, Step, Trainer
from decoder.conditioning import Conditioning
from decoder.grad_tts.sde import Sde
from decoder.grad_tts.settings import GradTTSSettings
from decoder.grad_tts.unet import UNet
from decoder.layers.masking import frame_l2
from decoder.layers.mel import PRIOR_SPREAD, MelPrior, prior_loss
from decoder.layers.slices import Slices
from util.batch import Batch

_EARLIEST_TIME = 1e-5


class GradTTSTrainer(Trainer):
    settings_class = GradTTSSettings
    features = frozenset({"content", "prosody", "mel"})
    loss_weights = {"generator": {"prior": 1.0, "diffusion": 1.0}}
    output = "mel"

    def __init__(self, settings: GradTTSSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.settings, self.sde = settings, Sde(settings.beta_min, settings.beta_max)
        self.conditioning = Conditioning(setup, settings.width)
        self.prior = MelPrior(settings.width, settings.prior, setup)
        self.unet = UNet(settings.unet, setup.speaker_dim)

    def losses(self, phase: str, batch: Batch, step: Step) -> dict[str, Tensor]:
        mean, speaker = self._prior(batch)
        slices = Slices.draw(batch, self.settings.segment_frames)
        time = batch.uniform("time").clamp_min(_EARLIEST_TIME)
        noise = slices.of(batch.noise(mean.size(2), "diffusion"))
        noisy = self.sde.level(time[:, None, None]).mix(slices.of(batch.mel - mean), noise)
        estimate = self._estimate_noise(noisy, slices.of(mean), slices.mask, time, speaker)
        return {"prior": prior_loss(mean, batch.mel, batch.mask), "diffusion": frame_l2(estimate, noise, slices.mask)}

    def loss_count(self, name: str, batch: Batch) -> int:
        return Slices.count(batch, self.settings.segment_frames) if name == "diffusion" else sum(batch.lengths)

    def synthesize(self, batch: Batch) -> Tensor:
        mean, speaker = self._prior(batch)

        def estimate_noise(noisy: Tensor, time: float) -> Tensor:
            times = torch.full((len(noisy),), time, device=noisy.device)
            return self._estimate_noise(noisy, mean, batch.mask, times, speaker)

        detail = self.sde.sample(
            estimate_noise, lambda step: batch.noise(mean.size(2), f"sampling {step}"), self.settings.sampling
        )
        return mean + detail

    def _prior(self, batch: Batch) -> tuple[Tensor, Tensor]:
        frames, speaker = self.conditioning(batch)
        return self.prior(frames, batch.mask, speaker)[1], speaker

    def _estimate_noise(self, noisy: Tensor, mean: Tensor, mask: Tensor, time: Tensor, speaker: Tensor) -> Tensor:
        def network(unit: Tensor) -> Tensor:
            return self.unet(unit, self.prior.scale.standardise(mean), mask, time, speaker)

        return self.sde.level(time[:, None, None]).separate(noisy, PRIOR_SPREAD, network).noise
