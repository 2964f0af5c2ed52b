"""Conditional flow matching: its probability paths, its vector-field estimator, its losses and its sampler."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from decoder.base import Setup, Step, Trainer
from decoder.conditioning import Conditioning
from decoder.flow.settings import EstimatorSettings, FlowSettings
from decoder.layers.diffusion import NoiseLevel, TimeEmbedding
from decoder.layers.masking import frame_l2, masked
from decoder.layers.mel import PRIOR_SPREAD, MelPrior, prior_loss
from decoder.layers.transformer import Transformer
from util.batch import Batch

_SIGMA_MIN = 1e-4  # this much noise remains at the end, so that the path's density stays finite
_TIME_SCALE = 100.0

Field = Callable[[Tensor, Tensor], Tensor]  # the velocity at points (B, T, n_mels) and times (B,)


def path_level(time: Tensor) -> NoiseLevel:
    """Return the mix of data and noise at `time` on the straight path from noise (0) to data (1)."""
    return NoiseLevel(time, 1 - (1 - _SIGMA_MIN) * time)


def path_velocity(clean: Tensor, noise: Tensor) -> Tensor:
    return clean - (1 - _SIGMA_MIN) * noise


def solve_euler(velocity: Callable[[Tensor, float], Tensor], noise: Tensor, steps: int) -> Tensor:
    """Integrate `velocity(x, time)` from the noise at time 0 to time 1, in Euler steps."""
    sample = noise
    for step in range(steps):
        sample = sample + velocity(sample, step / steps) / steps
    return sample


class Estimator(nn.Module):
    """A transformer whose norms are scaled and shifted by the time and the speaker."""

    def __init__(self, n_mels: int, encoded_width: int, settings: EstimatorSettings, speaker_dim: int) -> None:
        super().__init__()
        self.start = nn.Linear(n_mels + encoded_width, settings.width)
        self.time = TimeEmbedding(settings.width, settings.width)
        self.transformer = Transformer(settings.width, settings, settings.width + speaker_dim)
        self.out = nn.Linear(settings.width, n_mels)
        nn.init.zeros_(self.out.weight)

    def forward(self, noisy: Tensor, encoded: Tensor, mask: Tensor, time: Tensor, speaker: Tensor) -> Tensor:
        """Map a point on the path (B, T, n_mels), the prior's frames and times (B,) to a correction of that shape."""
        embedding = self.time(_TIME_SCALE * time)
        frames = self.start(torch.cat([noisy, encoded], dim=2)) + embedding[:, None]
        return self.out(self.transformer(frames, mask, torch.cat([embedding, speaker], dim=1)))


class FlowTrainer(Trainer):
    settings_class = FlowSettings
    features = frozenset({"content", "prosody", "mel"})
    loss_weights = {"generator": {"prior": 1.0, "flow": 1.0}}
    output = "mel"

    def __init__(self, settings: FlowSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.settings, self.n_mels = settings, setup.spectrum.n_mels
        self.conditioning = Conditioning(setup, settings.width)
        self.prior = MelPrior(settings.width, settings.prior, setup)
        self.estimator = Estimator(self.n_mels, settings.width, settings.estimator, setup.speaker_dim)
        self.no_speaker = nn.Parameter(torch.zeros(setup.speaker_dim))

    def losses(self, phase: str, batch: Batch, step: Step) -> dict[str, Tensor]:
        frames, speaker = self.conditioning(batch)
        dropped = batch.uniform("speaker dropout") < (self.settings.speaker_dropout if self.training else 0.0)
        mean, field = self._field(frames, batch.mask, torch.where(dropped[:, None], self.no_speaker, speaker))
        mel, noise, time = masked(batch.mel, batch.mask), batch.noise(self.n_mels, "flow"), batch.uniform("time")
        velocity = field(path_level(time[:, None, None]).mix(mel, noise), time)
        return {
            "prior": prior_loss(mean, mel, batch.mask),
            "flow": frame_l2(velocity, path_velocity(mel, noise), batch.mask),
        }

    def synthesize(self, batch: Batch) -> Tensor:
        sampling = self.settings.sampling
        frames, speaker = self.conditioning(batch)
        _, field = self._field(frames, batch.mask, speaker)
        neutral = self._field(frames, batch.mask, self.no_speaker.expand_as(speaker))[1] if sampling.guidance else None

        def velocity(point: Tensor, time: float) -> Tensor:
            times = torch.full((len(point),), time, device=point.device)
            own = field(point, times)
            return own if neutral is None else own + sampling.guidance * (own - neutral(point, times))

        return solve_euler(velocity, sampling.temperature * batch.noise(self.n_mels, "sampling"), sampling.steps)

    def _field(self, frames: Tensor, mask: Tensor, speaker: Tensor) -> tuple[Tensor, Field]:
        """Return the prior's mean log-mel (B, T, n_mels), and the velocity field around it."""
        encoded, mean = self.prior(frames, mask, speaker)

        def field(point: Tensor, time: Tensor) -> Tensor:
            level = path_level(time[:, None, None])
            detail, noise = level.separate(
                point - level.signal * mean,
                PRIOR_SPREAD,
                lambda unit: self.estimator(unit, encoded, mask, time, speaker),
            )
            return path_velocity(mean + detail, noise)

        return mean, field
