"""The `decoder_params` of flow matching. The defaults are the published size."""

from typing import Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from decoder.layers.transformer import PriorSettings, TransformerSettings
from util.config.settings import Fraction, Settings


class EstimatorSettings(TransformerSettings):
    width: PositiveInt = 384
    layers: PositiveInt = 9
    heads: PositiveInt = 6
    filter_channels: PositiveInt = 1024


class SamplingSettings(Settings):
    steps: PositiveInt = Field(default=10, le=10_000)
    temperature: NonNegativeFloat = 0.667  # multiplies the noise
    guidance: NonNegativeFloat = 0.0  # the weight of classifier-free guidance, which doubles the work


class FlowSettings(Settings):
    width: PositiveInt = 192  # of the prior encoder
    speaker_dropout: Fraction = 0.1  # the share of items trained without their speaker, which guidance needs
    prior: PriorSettings = PriorSettings()
    estimator: EstimatorSettings = EstimatorSettings()
    sampling: SamplingSettings = SamplingSettings()

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.prior.check_width(self.width)
        self.estimator.check_width(self.estimator.width)
        if self.sampling.guidance and not self.speaker_dropout:
            raise ValueError("guidance needs a model trained with speaker_dropout above 0. Set sampling.guidance to 0.")
        return self
