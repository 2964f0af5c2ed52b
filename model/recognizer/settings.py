"""The recogniser's `decoder_params`."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from decoder.layers.convolution import Kernel
from model.recognizer.priors import PriorSettings
from util.config.settings import Fraction, Settings

_Ratio = Annotated[float, Field(ge=1, le=2)]


class EncoderSettings(Settings):
    """The sizes of the recogniser's encoder. An untrusted file may state them, so each has a limit."""

    width: Annotated[PositiveInt, Field(le=1024)] = 192
    filter_channels: Annotated[PositiveInt, Field(le=4096)] = 576
    layers: Annotated[PositiveInt, Field(le=32)] = 10
    kernel: Annotated[Kernel, Field(le=127)] = 7
    bottleneck: Annotated[int, Field(ge=2, le=1024)] = 128
    stride: Annotated[PositiveInt, Field(le=8)] = 2  # mel frames in one of its own
    causal: bool = False
    look_ahead: NonNegativeInt = 4  # in the encoder's frames, if it is causal

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.causal and self.look_ahead > (most := self.layers * (self.kernel // 2)):
            raise ValueError(f"look_ahead is {self.look_ahead}, but these layers reach only {most} frames. Lower it.")
        return self

    def frames_ahead(self) -> list[int]:
        """Return how many frames ahead each layer sees. A causal encoder spends its look-ahead in the first layers."""
        reach = self.kernel // 2
        if not self.causal:
            return [reach] * self.layers
        return [min(reach, max(0, self.look_ahead - layer * reach)) for layer in range(self.layers)]


class AugmentationSettings(Settings):
    speed: _Ratio = 1.1  # each ratio here is the largest, up or down
    pitch: Annotated[float, Field(ge=0, le=12)] = 6.0  # semitones
    formants: _Ratio = 1.15
    colouring: Annotated[float, Field(ge=0, le=30)] = 6.0  # dB of a smooth filter, as of another microphone
    noisy_share: Annotated[float, Field(ge=0, le=1)] = 0.3
    band_masks: Annotated[NonNegativeInt, Field(le=8)] = 2
    band_mask_width: NonNegativeInt = 8  # the most mel bands in each
    time_masks: Fraction = 0.04  # the share of the frames


class MatchingSettings(Settings):
    start_step: NonNegativeInt = 5000  # the student of this step is the first proposal
    beam: Annotated[PositiveInt, Field(le=64)] = 4
    lengths: tuple[float, float] = (0.95, 1.05)  # of a plausible hypothesis, against the proposal's greedy reading
    replace: Literal["never", "always", "better"] = "better"  # whether validation makes the student the proposal

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not 0 <= self.lengths[0] <= self.lengths[1]:
            raise ValueError("lengths needs the least ratio and then the greatest, such as [0.95, 1.05].")
        return self


class RecognizerSettings(Settings):
    encoder: EncoderSettings = EncoderSettings()
    reader_layers: NonNegativeInt = 2
    alphabet: str | None = None  # None gathers it from the transcripts
    augmentation: AugmentationSettings = AugmentationSettings()
    prior: PriorSettings | None = None
    matching: MatchingSettings | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.matching is not None and self.prior is None:
            raise ValueError("matching needs a language model. Add decoder_params.prior.text=FILE, with your text.")
        return self
