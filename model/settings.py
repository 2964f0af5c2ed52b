"""The settings that say what a model is, as opposed to how it is trained."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from decoder.base import Trainer
from model.content import ContentSettings
from model.content.causal import CausalContentSettings
from model.content.huggingface import HuggingFaceSettings
from model.content.stored import OwnEncoderSettings, StoredEncoder, find_copy
from model.files.tensors import TensorFile
from model.prosody import ProsodySettings
from model.prosody.swift import SwiftF0Settings
from model.recognizer.priors import CausalModelSettings
from model.recognizer.settings import RecognizerSettings
from model.registry import TRAINERS
from model.speaker import SpeakerSettings
from model.speaker.table import TableSettings
from model.vocoder.griffin_lim import GriffinLimSettings
from model.vocoder.neural import NeuralSettings
from model.vocoder.settings import VocoderSettings
from util.audio.spectrum import WAVEFORM_CONVENTIONS, Spectrum
from util.config.settings import Settings, parse_settings
from util.config.tree import merge
from util.errors import TimbrelError

SAMPLING = "sampling"  # the section of `decoder_params` on which no weight depends


class ModelSettings(Settings):
    trainer: str
    spectrum: Spectrum = Spectrum()
    content: ContentSettings = HuggingFaceSettings()
    live_content: CausalContentSettings | None = None  # an imitation of `content` that streams use in its place
    content_units: Annotated[int, Field(ge=2, le=2048)] | None = None
    prosody: ProsodySettings = SwiftF0Settings()
    prosody_inputs: tuple[Literal["pitch", "energy"], ...] = ("pitch", "energy")
    prosody_bins: Annotated[int, Field(ge=2, le=4096)] | None = None
    speaker: SpeakerSettings = TableSettings()
    vocoder: VocoderSettings = GriffinLimSettings()
    retrieval: Annotated[float, Field(ge=0, le=1)] = 0.0
    decoder_params: dict[str, Any] = Field(default_factory=dict)

    @staticmethod
    def within(config: Mapping[str, Any]) -> "ModelSettings":
        """Take the model's settings out of all those of a run."""
        return parse_settings(ModelSettings, {key: config[key] for key in config if key in ModelSettings.model_fields})

    @property
    def trainer_class(self) -> type[Trainer]:
        return TRAINERS[self.trainer]

    def pinned(self) -> Self:
        """Return these settings with the exact revisions of the encoders and of a recogniser's language model.

        A `live_content` is left out if it imitates another encoder than `content`.
        """
        live = self.live_content.pinned() if self.live_content and self.live_content.imitates(self.content) else None
        encoders = {"content": self.content.pinned(), "live_content": live, "speaker": self.speaker.pinned()}
        pinned = self.model_copy(update=encoders)
        return pinned if (prior := self.language_model()) is None else pinned.with_language_model(prior.pinned())

    def language_model(self) -> CausalModelSettings | None:
        params = self.decoder_settings() if "prior" in self.decoder_params else None
        prior = params.prior if isinstance(params, RecognizerSettings) else None
        return prior if isinstance(prior, CausalModelSettings) else None

    def with_language_model(self, prior: CausalModelSettings) -> Self:
        return self.model_copy(
            update={"decoder_params": {**self.decoder_params, "prior": prior.model_dump(mode="json")}}
        )

    @property
    def stream_content(self) -> CausalContentSettings | None:
        """The encoder that a stream uses, if there is one that can."""
        return self.content if isinstance(self.content, CausalContentSettings) else self.live_content

    @property
    def own_encoder_key(self) -> str:
        """The setting that may name an encoder which Timbrel has trained. A voice has at most one."""
        return "content" if isinstance(self.content, OwnEncoderSettings) else "live_content"

    def own_encoder(self) -> StoredEncoder | None:
        """Open the encoder that Timbrel has trained, if there is one."""
        own: OwnEncoderSettings | None = getattr(self, self.own_encoder_key)
        return own.open() if own else None

    def with_encoder_in(self, file: TensorFile | None) -> Self:
        """Return settings that read an encoder of Timbrel's own from the copy in `file`."""
        own = getattr(self, self.own_encoder_key)
        return self.model_copy(update={self.own_encoder_key: own and own.kept_in(file)})

    def with_encoder_near(self, checkpoint: Path) -> Self:
        """Return settings that read an encoder of Timbrel's own from the copy near `checkpoint`, if there is one."""
        own = getattr(self, self.own_encoder_key)
        return self.with_encoder_in(find_copy(checkpoint, own.revision)) if own and own.revision else self

    def with_vocoders_spectrum(self) -> Self:
        """Take `spectrum` from a neural vocoder, or check that it fits the vocoder if the config sets its own."""
        if not isinstance(self.vocoder, NeuralSettings):
            return self
        self.check_takes_vocoder()
        stored = self.vocoder.open()
        spectrum = stored.architecture.spectrum if self.spectrum == Spectrum() else self.spectrum
        stored.check_fits(spectrum)
        exact = NeuralSettings(name=stored.name, revision=stored.revision)
        return self.model_copy(update={"spectrum": spectrum, "vocoder": exact})

    def check_takes_vocoder(self) -> None:
        if self.trainer_class.output != "mel":
            raise TimbrelError(f"{self.trainer} gives no mel spectrogram, and so takes no vocoder. Leave that out.")

    def decoder_settings(self) -> Settings:
        """Validate `decoder_params` with the settings class of the trainer."""
        settings = parse_settings(self.trainer_class.settings_class, self.decoder_params, "decoder_params")
        self.trainer_class.check(settings, self.spectrum)
        if not self.trainer_class.takes_discrete_inputs and (self.content_units or self.prosody_bins):
            raise TimbrelError(f"{self.trainer} takes continuous inputs. Leave out content_units and prosody_bins.")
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
        return self.model_copy(
            update={"decoder_params": merge(self.decoder_params, {SAMPLING: dict(changes)}).toDict()}
        )
