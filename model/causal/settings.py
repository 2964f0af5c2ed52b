"""The causal encoder's `decoder_params`."""

from typing import Annotated, Self

from pydantic import Field, PositiveInt, model_validator

from util.config.settings import Settings

MOST_LOOK_AHEAD = 4
LookAhead = Annotated[int, Field(ge=0, le=MOST_LOOK_AHEAD)]  # frames of 20 ms, beyond the front end's 32.5 ms


class CausalSizes(Settings):
    """The sizes of the causal encoder, which default to those of whisper-tiny."""

    width: PositiveInt = 384
    layers: int = Field(default=4, ge=2)
    heads: PositiveInt = 6
    filter_channels: PositiveInt = 1536
    window: int = Field(default=40, ge=1, le=500)  # the past frames that each layer attends to
    pitch_width: PositiveInt = 128

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.width % self.heads:
            raise ValueError("width must be a multiple of heads.")
        return self


class CausalEncoderSettings(Settings):
    encoder: CausalSizes = CausalSizes()
    pretrained: str | None = "openai/whisper-tiny"  # a Whisper model whose first layers it starts from
    look_ahead: LookAhead = 2  # for validation and half of the steps; the other half trains every look-ahead
