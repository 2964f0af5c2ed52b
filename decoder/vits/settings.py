"""VITS's `decoder_params`. The defaults are the published size."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from decoder.layers.convolution import Kernel
from decoder.layers.transformer import PriorSettings
from decoder.waveform.gan import AdversarialSettings
from util.config.settings import Settings, Sizes

SCALE_GROUP_CHANNELS = 4


class PosteriorSettings(Settings):
    channels: PositiveInt = 192
    layers: PositiveInt = 16
    kernel: Kernel = 5


class FlowSettings(Settings):
    couplings: PositiveInt = 4
    channels: PositiveInt = 192
    layers: PositiveInt = 4  # in each coupling
    kernel: Kernel = 5


class HifiGanSettings(Settings):
    type: Literal["hifigan"] = "hifigan"
    channels: PositiveInt = 512  # halved by each upsampling
    upsample_rates: Sizes = (10, 6, 2, 2)  # their product is the hop
    upsample_kernels: Sizes = (20, 12, 4, 4)
    resblock: Literal[1, 2] = 1  # type 1 follows each dilated convolution with a plain one
    resblock_kernels: Annotated[tuple[Kernel, ...], Field(min_length=1)] = (3, 7, 11)
    resblock_dilations: Sizes = (1, 3, 5)

    @model_validator(mode="after")
    def _check(self) -> Self:
        rates, kernels = self.upsample_rates, self.upsample_kernels
        if len(rates) != len(kernels) or any(kernel < rate for rate, kernel in zip(rates, kernels, strict=True)):
            raise ValueError("upsample_kernels needs one kernel for each of upsample_rates, and none smaller than it.")
        if self.channels < 2 ** len(rates):
            raise ValueError(f"channels is halved {len(rates)} times, so it must be at least {2 ** len(rates)}.")
        return self


class SourceFilterSettings(Settings):
    type: Literal["source_filter"] = "source_filter"
    predicts: Literal["filters", "mel"] = "filters"  # "mel" sounds better
    channels: PositiveInt = 128
    filter_channels: PositiveInt = 384
    layers: PositiveInt = 3
    kernel: Kernel = 7
    bands: int = Field(default=64, ge=2)  # points of each predicted filter


class DiscriminatorSettings(AdversarialSettings):
    scale_channels: Sizes = (16, 64, 256, 1024, 1024)

    @model_validator(mode="after")
    def _check(self) -> Self:
        widths = self.scale_channels
        if widths[0] % SCALE_GROUP_CHANNELS or any(wide % narrow for narrow, wide in pairwise(widths)):
            raise ValueError("scale_channels must start at a multiple of 4, and each must divide the next.")
        return self


class SamplingSettings(Settings):
    temperature: NonNegativeFloat = 0.667  # multiplies the noise of the sample drawn from the prior
    guidance: NonNegativeFloat = 0.0  # the weight of classifier-free guidance
    postfilter: NonNegativeFloat = 0.0  # how much a generator that predicts a mel spectrogram sharpens its formants


class VITSSettings(Settings):
    width: PositiveInt = 192  # of the prior encoder
    latent_channels: int = Field(default=192, ge=2, multiple_of=2)
    segment_frames: PositiveInt = 40  # the slice of each item that becomes a waveform in training
    prior: PriorSettings = PriorSettings()
    prior_knows_speaker: bool = False
    speaker_dropout: float = Field(default=0.0, ge=0, lt=1)  # the share of items that train without their speaker
    posterior: PosteriorSettings = PosteriorSettings()
    flow: FlowSettings = FlowSettings()
    generator: HifiGanSettings | SourceFilterSettings = Field(default=HifiGanSettings(), discriminator="type")
    discriminator: DiscriminatorSettings = DiscriminatorSettings()
    sampling: SamplingSettings = SamplingSettings()

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.prior.check_width(self.width)
        if self.sampling.guidance and not self.speaker_dropout:
            raise ValueError("sampling.guidance needs a model that was trained with speaker_dropout above 0.")
        return self
