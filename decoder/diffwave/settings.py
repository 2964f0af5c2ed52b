"""DiffWave's `decoder_params`. The defaults are EasyVC's, and configs/paper/ has the published ones."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from decoder.diffwave.schedule import NoiseSchedule
from decoder.layers.transformer import PriorSettings
from util.config.settings import Settings

Beta = Annotated[float, Field(gt=0, lt=1)]
PriorKind = Literal["standard", "energy", "spectrum"]


class EncoderSettings(PriorSettings):
    filter_channels: PositiveInt = 128


class DenoiserSettings(Settings):
    channels: PositiveInt = 64
    layers: PositiveInt = 30
    dilation_cycle: PositiveInt = Field(default=10, le=16)
    fold: PositiveInt = 1  # samples that share a position in the stack, which divides its work by as much


class NoiseSettings(Settings):
    """The noise schedule of training, whose betas are evenly spaced from `start` to `end`."""

    steps: int = Field(default=100, ge=2, le=10_000)
    start: Beta = 1e-5
    end: Beta = 0.05

    def schedule(self) -> NoiseSchedule:
        return NoiseSchedule.linear(self.start, self.end, self.steps)


class SamplingSettings(Settings):
    fast: bool = True  # a step for each of `fast_betas`, or else one for each beta of training
    fast_betas: Annotated[tuple[Beta, ...], Field(min_length=1)] = (1e-5, 1e-4, 1e-3, 0.01, 0.05, 0.1, 0.2, 0.5)
    temperature: NonNegativeFloat = 1.0  # multiplies the noise


class DiffWaveSettings(Settings):
    width: PositiveInt = 64  # of the encoder
    segment_frames: PositiveInt = 60  # the slice of each item on which the denoiser trains
    noise_prior: PriorKind = "standard"  # white, or as loud as the source, or shaped like the predicted mel
    pitch_source: bool = False  # the denoiser is told where in the pitch period each sample lies
    encoder: EncoderSettings | None = EncoderSettings()  # None leaves only the conditioning's linear layers
    denoiser: DenoiserSettings = DenoiserSettings()
    noise: NoiseSettings = NoiseSettings()
    sampling: SamplingSettings = SamplingSettings()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.encoder is not None:
            self.encoder.check_width(self.width)
        self.noise.schedule().check_trainable()
        if self.sampling.fast:
            self.noise.schedule().check_covers(NoiseSchedule.of(self.sampling.fast_betas))
        return self
