"""The trainable vocoder's `decoder_params`. The defaults are the size at which Vocos was published."""

from typing import Annotated

from pydantic import Field, PositiveInt

from decoder.layers.convolution import Kernel
from decoder.waveform.gan import AdversarialSettings
from util.config.settings import Settings, Sizes

EDGE_FRAMES = 2  # no loss is taken on this many frames at each end of a slice


class GeneratorSettings(Settings):
    channels: int = Field(default=512, ge=1, le=2048)
    filter_channels: int = Field(default=1536, ge=1, le=8192)
    layers: int = Field(default=8, ge=1, le=32)
    kernel: Annotated[Kernel, Field(le=63)] = 7


class DiscriminatorSettings(AdversarialSettings):
    windows_ms: Sizes = (20, 40, 80)  # of the discriminators' spectrograms
    spectrum_channels: PositiveInt = 32


class TrainableSettings(Settings):
    segment_frames: int = Field(default=72, gt=2 * EDGE_FRAMES)  # the slice of each item that is trained on
    generator: GeneratorSettings = GeneratorSettings()
    discriminator: DiscriminatorSettings = DiscriminatorSettings()
