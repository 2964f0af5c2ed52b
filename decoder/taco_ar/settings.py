"""Tacotron AR's `decoder_params`. The defaults are the published size."""

from typing import Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from decoder.layers.convolution import Kernel
from decoder.layers.tacotron import JoinKind, PrenetSettings
from util.config.settings import Fraction, Settings


class EncoderSettings(Settings):
    layers: PositiveInt = 3  # convolutions
    channels: PositiveInt = 512
    kernel: Kernel = 5
    dropout: Fraction = 0.5
    recurrent: bool = True  # they end in a bidirectional LSTM, or else in a linear layer


class StackSettings(Settings):
    layers: PositiveInt = 2
    channels: PositiveInt = 1024
    projection: PositiveInt = 256
    dropout: Fraction = 0.2
    layer_norm: bool = False


class ScheduledSamplingSettings(Settings):
    """Sets the share of fed-back frames that are the model's own, which climbs to `rate` in `ramp_steps`."""

    rate: float = Field(default=0.0, ge=0, le=1)
    start_step: NonNegativeInt = 0
    ramp_steps: PositiveInt = 10_000

    def rate_at(self, step: int) -> float:
        return self.rate * min(max(step - self.start_step, 0) / self.ramp_steps, 1.0)


class TacoARSettings(Settings):
    width: int = Field(default=1024, ge=2, multiple_of=2)  # of the encoder's output
    speaker_join: JoinKind = "concat"
    autoregressive: bool = True  # false feeds nothing back, and needs no prenet
    encoder: EncoderSettings = EncoderSettings()
    prenet: PrenetSettings = PrenetSettings()
    lstm: StackSettings = StackSettings()
    scheduled_sampling: ScheduledSamplingSettings = ScheduledSamplingSettings()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.scheduled_sampling.rate and not self.autoregressive:
            raise ValueError("scheduled sampling needs autoregressive: true. Set that, or its rate to 0.")
        return self
