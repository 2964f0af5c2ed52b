"""Grad-TTS's `decoder_params`. The defaults are EasyVC's, and configs/paper/ has the published ones."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from decoder.layers.transformer import PriorSettings
from util.config.settings import Settings, Sizes


class UNetSettings(Settings):
    channels: Sizes = (64, 128, 256)  # of each level; time and frequency halve from one to the next
    blocks: PositiveInt = 2  # residual blocks at each level, on the way down and on the way up
    attention: bool = True  # linear attention after them
    time_scale: PositiveFloat = 1000.0  # multiplies the time, from 0 to 1, before it is embedded


class SamplingSettings(Settings):
    solver: Literal["ode", "sde"] = "ode"
    steps: PositiveInt = Field(default=10, le=10_000)
    temperature: NonNegativeFloat = 1.0  # multiplies the noise


class GradTTSSettings(Settings):
    width: PositiveInt = 192  # of the prior encoder
    segment_frames: PositiveInt = 128  # the slice of each item on which the score network trains
    beta_min: PositiveFloat = 0.05
    beta_max: PositiveFloat = Field(default=20.0, le=40)  # beyond this, float32 loses the signal in the noise
    prior: PriorSettings = PriorSettings()
    unet: UNetSettings = UNetSettings()
    sampling: SamplingSettings = SamplingSettings()

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.prior.check_width(self.width)
        if self.beta_min > self.beta_max:
            raise ValueError("beta_min must not exceed beta_max.")
        return self
