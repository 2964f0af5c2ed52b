"""DiffWave's losses and synthesis."""

from typing import NamedTuple

import torch
from torch import Tensor

from decoder.base import Setup, Step, Trainer
from decoder.conditioning import Conditioning
from decoder.diffwave.denoiser import Denoiser
from decoder.diffwave.priors import build_prior
from decoder.diffwave.schedule import NoiseSchedule
from decoder.diffwave.settings import DiffWaveSettings
from decoder.diffwave.source import SOURCE_CHANNELS, periodic_signals, pitch_source
from decoder.layers.diffusion import NoiseLevel
from decoder.layers.masking import frame_l1, masked
from decoder.layers.mel import MelPrior
from decoder.layers.slices import Slices
from util.audio.spectrum import Spectrum
from util.batch import Batch
from util.errors import TimbrelError

_SLOW_PRODUCTS = 5e10  # weights times positions for a second of audio: about real time on a CPU


class _Condition(NamedTuple):
    """The denoiser's conditioning for T frames."""

    frames: Tensor  # (B, T, width)
    mask: Tensor
    speaker: Tensor
    source: Tensor | None  # what `pitch_source` gives, with a row for each frame


class DiffWaveTrainer(Trainer):
    """Trains DiffWave. It holds waveforms as (B, T, hop), so that slices and masks treat them like any frames."""

    settings_class = DiffWaveSettings
    features = frozenset({"content", "prosody", "mel", "wave"})
    loss_weights = {"generator": {"mel": 1.0, "diffusion": 1.0}}
    output = "wave"

    log_powers: Tensor

    def __init__(self, settings: DiffWaveSettings, setup: Setup) -> None:
        super().__init__(settings, setup)
        self.settings, self.spectrum, self.hop = settings, setup.spectrum, setup.spectrum.hop_length
        self.schedule = settings.noise.schedule()
        self.register_buffer("log_powers", torch.tensor(self.schedule.log_powers).float(), persistent=False)
        self.conditioning = Conditioning(setup, settings.width)
        self.encoder = MelPrior(settings.width, settings.encoder, setup)
        self.noise_prior = build_prior(settings.noise_prior, setup.spectrum)
        inputs = 1 + SOURCE_CHANNELS * settings.pitch_source
        self.denoiser = Denoiser(inputs, settings.width, settings.denoiser, self.hop, setup.speaker_dim)
        passes = len(settings.sampling.fast_betas) if settings.sampling.fast else settings.noise.steps
        positions = setup.spectrum.sample_rate / settings.denoiser.fold
        self.samples_slowly = passes * positions * sum(map(Tensor.numel, self.denoiser.parameters())) > _SLOW_PRODUCTS

    @classmethod
    def check(cls, settings: DiffWaveSettings, spectrum: Spectrum) -> None:
        if spectrum.hop_length % settings.denoiser.fold:
            raise TimbrelError(
                f"decoder_params.denoiser.fold is {settings.denoiser.fold}. "
                f"Choose one that divides spectrum.hop_length, which is {spectrum.hop_length}."
            )

    def losses(self, phase: str, batch: Batch, step: Step) -> dict[str, Tensor]:
        frames, mel, speaker = self._encode(batch)
        flat = self.noise_prior.flatten(batch.wave, batch)
        slices = Slices.draw(batch, self.settings.segment_frames)
        source = self._source(batch, flat)
        condition = _Condition(slices.of(frames), slices.mask, speaker, None if source is None else slices.of(source))
        steps = (batch.uniform("step") * len(self.log_powers)).long()
        level = NoiseLevel.preserving_variance(self.log_powers[steps, None, None])
        noise = slices.of(batch.noise(self.hop, "diffusion"))
        noisy = level.mix(slices.of(flat.unflatten(1, (-1, self.hop))), noise)
        estimate = self._estimate_noise(noisy, steps.float(), level, condition)
        return {"mel": frame_l1(mel, batch.mel, batch.mask), "diffusion": frame_l1(estimate, noise, slices.mask)}

    def loss_count(self, name: str, batch: Batch) -> int:
        return Slices.count(batch, self.settings.segment_frames) if name == "diffusion" else sum(batch.lengths)

    def synthesize(self, batch: Batch) -> Tensor:
        sampling = self.settings.sampling
        frames, mel, speaker = self._encode(batch)
        condition = _Condition(frames, batch.mask, speaker, self._source(batch))

        def estimate_noise(noisy: Tensor, step: float, log_power: float) -> Tensor:
            level = NoiseLevel.preserving_variance(noisy.new_full((), log_power))
            return self._estimate_noise(noisy, noisy.new_full((len(noisy),), step), level, condition)

        flat = self.schedule.sample(
            estimate_noise,
            lambda index: sampling.temperature * batch.noise(self.hop, f"sampling {index}"),
            NoiseSchedule.of(sampling.fast_betas) if sampling.fast else self.schedule,
            self.noise_prior.spread,
        )
        return self.noise_prior.shape(flat.flatten(1), batch, mel)

    def _encode(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Return the encoded frames (B, T, width), the log-mel that they predict, and the speaker embeddings."""
        frames, speaker = self.conditioning(batch)
        frames, mel = self.encoder(frames, batch.mask, speaker)
        return frames, mel, speaker

    def _source(self, batch: Batch, locked_to: Tensor | None = None) -> Tensor | None:
        if not self.settings.pitch_source:
            return None
        return pitch_source(batch, self.spectrum, locked_to).unflatten(1, (-1, self.hop)).flatten(2)

    def _estimate_noise(self, noisy: Tensor, steps: Tensor, level: NoiseLevel, condition: _Condition) -> Tensor:
        frames, mask, speaker, source = condition

        def network(unit: Tensor) -> Tensor:
            signals = masked(unit, mask).reshape(len(unit), -1, 1)
            if source is not None:
                periodic = periodic_signals(signals[..., 0], source.reshape(*signals.shape[:2], -1))
                signals = torch.cat([signals, periodic], dim=2)
            return self.denoiser(signals, frames, mask, steps, speaker).view_as(unit)

        return level.separate(noisy, self.noise_prior.spread, network).noise
