"""`decoder_params` of the adaptive decoder."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveInt

from decoder.layers.convolution import Kernel
from decoder.source_filter.settings import SamplingSettings
from util.config.settings import Settings


class AdaptiveSampling(SamplingSettings):
    postfilter: float = Field(default=0.8, ge=0, le=4)
    sharpening: float = Field(default=0.4, ge=0, le=3)
    # Added to the logit of each band's periodicity, since training takes errors of the F0 tracker for noise.
    periodicity: float = Field(default=2.0, ge=-8, le=8)


class AdaptiveSettings(Settings):
    content_channels: PositiveInt = 256  # that the projection keeps
    content_noise: NonNegativeFloat = 0.8  # in training, in deviations between speakers who say the same
    content_layers: PositiveInt = 4  # which do not know the speaker
    layers: PositiveInt = 3
    width: PositiveInt = 256
    filter_channels: PositiveInt = 512
    kernel: Annotated[Kernel, Field(ge=3)] = 7
    noise_above_hz: float = Field(default=6000.0, ge=500)
    pretraining: bool = False  # the embedding is solved from the rest of each item, and not looked up
    sampling: AdaptiveSampling = AdaptiveSampling()
