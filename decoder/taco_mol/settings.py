"""Tacotron MoL's `decoder_params`. The defaults are the published size."""

from pydantic import Field, NonNegativeInt, PositiveInt

from decoder.layers.convolution import Kernel
from decoder.layers.tacotron import PostnetSettings, PrenetSettings
from util.config.settings import Fraction, Settings, Sizes


class MolPrenetSettings(PrenetSettings):
    channels: Sizes = (256, 128)


class MolPostnetSettings(PostnetSettings):
    channels: PositiveInt = 512


class AttentionSettings(Settings):
    channels: PositiveInt = 512  # of its LSTM
    mixtures: PositiveInt = 5


class SamplingSettings(Settings):
    keep_length: bool = True  # false lets the stop token end a conversion, up to `max_drift` early or late
    max_drift: NonNegativeInt = Field(default=20, le=1000)  # frames that attention may be ahead or behind
    stop_threshold: Fraction = 0.5  # counts only without `keep_length`


class TacoMOLSettings(Settings):
    width: PositiveInt = 256  # of the encoder
    downsample_rates: Sizes = (2, 2)
    kernel: Kernel = 3  # of the convolution after each downsampling
    frames_per_step: PositiveInt = 4
    decoder_channels: PositiveInt = 512
    prenet: MolPrenetSettings = MolPrenetSettings()
    attention: AttentionSettings = AttentionSettings()
    postnet: MolPostnetSettings = MolPostnetSettings()
    sampling: SamplingSettings = SamplingSettings()
