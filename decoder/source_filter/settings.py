"""`decoder_params` of the source-filter decoder. The defaults are a size for a GPU."""

from typing import Annotated

from pydantic import Field, PositiveInt

from decoder.layers.convolution import Kernel
from util.config.settings import Fraction, Settings


class SamplingSettings(Settings):
    # Regression to the mean blurs the envelope. These restore its contrast, across frequency and across time.
    postfilter: float = Field(default=1.6, ge=0, le=4)
    sharpening: float = Field(default=1.0, ge=0, le=3)  # a causal decoder has none, since it takes the next frame


class SourceFilterSettings(Settings):
    width: PositiveInt = 512
    layers: PositiveInt = 8
    filter_channels: PositiveInt = 1536
    kernel: Annotated[Kernel, Field(ge=3)] = 7
    noise_above_hz: float = Field(default=3000.0, ge=500)  # where a vowel is half harmonics and half noise
    causal: bool = False  # it then reads no later frame, and so can run live
    content_dropout: Fraction = 0.1
    sampling: SamplingSettings = SamplingSettings()
