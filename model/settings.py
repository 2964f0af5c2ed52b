"""The settings that say what a model is, as opposed to how it is trained."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field

from decoder.base import Trainer
from decoder.registry import TRAINERS
from model.content import ContentSettings
from model.content.huggingface import HuggingFaceSettings
from model.prosody.swift import SwiftF0Settings
from model.speaker import SpeakerSettings
from model.speaker.table import TableSettings
from model.vocoder.griffin_lim import GriffinLimSettings
from util.config import merge
from util.errors import TimbrelError
from util.settings import Settings, parse_settings
from util.spectrum import WAVEFORM_CONVENTIONS, Spectrum

SAMPLING = "sampling"  # the section of `decoder_params` on which no weight depends


class ModelSettings(Settings):
    trainer: str
    spectrum: Spectrum = Spectrum()
    content: ContentSettings = HuggingFaceSettings()
    prosody: SwiftF0Settings = SwiftF0Settings()
    prosody_inputs: tuple[Literal["pitch", "energy"], ...] = ("pitch", "energy")
    speaker: SpeakerSettings = TableSettings()
    vocoder: GriffinLimSettings = GriffinLimSettings()
    decoder_params: dict[str, Any] = Field(default_factory=dict)

    @property
    def trainer_class(self) -> type[Trainer]:
        return TRAINERS[self.trainer]

    def pinned(self) -> Self:
        """With the exact weights of the encoders named."""
        return self.model_copy(update={"content": self.content.pinned(), "speaker": self.speaker.pinned()})

    def decoder_settings(self) -> Settings:
        """`decoder_params`, checked by the trainer that they are for."""
        settings = parse_settings(self.trainer_class.settings_class, self.decoder_params, "decoder_params")
        self.trainer_class.check(settings, self.spectrum)
        if self.trainer_class.output == "wave" and self.spectrum.convention not in WAVEFORM_CONVENTIONS:
            raise TimbrelError(
                f"Bad setting spectrum.convention: {self.trainer} makes waveforms, whose slices "
                f"{self.spectrum.convention} cannot describe. Choose from: {', '.join(WAVEFORM_CONVENTIONS)}."
            )
        return settings

    def with_sampling(self, changes: Mapping[str, Any]) -> Self:
        if not changes:
            return self
        if SAMPLING not in self.trainer_class.settings_class.model_fields:
            raise TimbrelError(f"{self.trainer} has no sampling settings. Leave out {', '.join(map(str, changes))}.")
        return self.model_copy(update={"decoder_params": merge(self.decoder_params, {SAMPLING: dict(changes)})})
