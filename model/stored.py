"""A trained model as it is stored, whether in a checkpoint, an exported voice or a pretrained base."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import torch
from pydantic import NonNegativeFloat, NonNegativeInt
from safetensors.torch import load_file
from torch import Tensor

from model.content.causal import CausalContentSettings
from model.content.stored import Architecture as EncoderArchitecture
from model.files.bases import open_base
from model.files.checkpoints import Checkpoint, find_checkpoint
from model.files.frames import find_frames
from model.files.tensors import TensorFile, TensorFormat, format_of, is_tensor_file
from model.settings import ModelSettings
from model.speaker.table import TableSettings
from model.vocoder.architecture import StoredVocoder
from model.vocoder.neural import Architecture as VocoderArchitecture
from model.vocoder.neural import NeuralSettings
from model.vocoder.settings import vocoder_named
from model.voice import Statistics, Voice, restore_model
from util.audio.pitch import PitchRange
from util.config.settings import Settings, parse_settings
from util.errors import TimbrelError

VOICE_FORMAT = TensorFormat("timbrel-voice", has_digest=True)
READY, READY_FILE = "ready", Path(__file__).parent / "bases" / "ready" / "embeddings.safetensors"


class Metadata(Settings):
    """The JSON of an exported voice or a base. docs/developing.md describes both formats."""

    settings: ModelSettings
    statistics: Statistics
    vocoder: VocoderArchitecture | None = None  # of one whose weights are in the file, in place of `settings.vocoder`
    encoder: EncoderArchitecture | None = None  # of one that Timbrel has trained, whose weights are in the file
    steps: NonNegativeInt
    minutes: NonNegativeFloat
    versions: dict[str, str]


@dataclass(frozen=True, eq=False)
class StoredModel:
    """A model's settings and weights, and the facts of its training. `voice` builds its networks."""

    path: Path
    settings: ModelSettings
    statistics: Statistics
    weights: Mapping[str, Tensor]  # with the EMA values in place
    recordings: Mapping[str, Tensor]  # the digests of a SplitRecord
    steps: int
    minutes: float
    versions: Mapping[str, str]
    file: TensorFile | None = None  # of an exported voice or a base
    vocoder: StoredVocoder | None = None  # inside that file
    config: Mapping[str, Any] | None = None  # all of the run's settings, which only a checkpoint has
    run_id: str = ""

    @classmethod
    def of_checkpoint(cls, place: Path, lazily: bool = False) -> Self:
        """Read a checkpoint, or the best one in a run's folder. `lazily` is as in `Checkpoint.load`."""
        checkpoint = Checkpoint.load(path := find_checkpoint(place), lazily)
        return cls(
            path=path,
            settings=ModelSettings.within(checkpoint.config).with_encoder_near(path),
            statistics=parse_settings(Statistics, checkpoint.statistics, "statistics"),
            weights={**checkpoint.model, **checkpoint.ema},
            recordings=checkpoint.recordings,
            steps=checkpoint.iters,
            minutes=checkpoint.training["position"]["seconds"] / 60,
            versions=checkpoint.versions,
            config=checkpoint.config,
            run_id=checkpoint.run_id,
        )

    @classmethod
    def of_voice_file(cls, path: Path) -> Self:
        return cls._of_file(VOICE_FORMAT.read(path))

    @classmethod
    def of_base(cls, name: str) -> Self:
        """Read a shipped base, a base's file or one on the model hub."""
        return cls._of_file(open_base(name))

    @classmethod
    def _of_file(cls, file: TensorFile) -> Self:
        try:
            metadata = parse_settings(Metadata, file.record)
            if isinstance(metadata.settings.vocoder, NeuralSettings):
                raise TimbrelError("It names a vocoder elsewhere.")
            if not isinstance(metadata.settings.speaker, TableSettings) and not metadata.statistics.speaker_vectors:
                raise TimbrelError("Its speakers lack their embeddings.")
        except TimbrelError as error:
            cause = f"{file.path} is damaged, or from a later Timbrel. {error}"
            raise TimbrelError(cause, "Get it again, or upgrade Timbrel.") from error
        kind, weights = metadata.vocoder, partial(file.tensors, "vocoder.")
        return cls(
            path=file.path,
            settings=metadata.settings.with_encoder_in(file),
            statistics=metadata.statistics,
            weights=file.tensors("model."),
            recordings=file.tensors("recordings."),
            steps=metadata.steps,
            minutes=metadata.minutes,
            versions=metadata.versions,
            file=file,
            vocoder=None if kind is None else StoredVocoder(str(file.path), None, kind, weights),
        )

    @cached_property
    def frames(self) -> TensorFile | None:
        """The file with the frames for retrieval. It is read on first use, so that damage to it stops nothing else."""
        return self.file or find_frames(self.path, self.run_id)

    def changed(self, sampling: Mapping[str, Any] | None, vocoder: str | None) -> Self:
        """Return this model with other keys of `decoder_params.sampling`, and with the vocoder of that name."""
        settings = self.settings.with_sampling(sampling or {})
        if vocoder is None:
            return replace(self, settings=settings)
        settings.check_takes_vocoder()
        return replace(self, settings=settings.model_copy(update={"vocoder": vocoder_named(vocoder)}), vocoder=None)

    def voice(self) -> Voice:
        """Build the networks with these weights, on the CPU and in eval mode."""
        voice = restore_model(self.settings, self.statistics, self.weights, self.path.name)
        return replace(voice, own_vocoder=self.vocoder)


def ready_voices() -> StoredModel:
    """Return the shipped base with the speakers of `READY_FILE`. Each has its F0 range, and then its embedding."""
    base, rows = StoredModel.of_base("base_decoder"), load_file(READY_FILE)
    ranges = tuple(PitchRange(*row[:2].tolist()) for row in rows.values())
    return replace(
        base,
        settings=base.settings.model_copy(update={"live_content": CausalContentSettings(look_ahead=0)}),
        statistics=base.statistics.model_copy(update={"speakers": tuple(rows), "pitch_ranges": ranges}),
        weights={**base.weights, "speaker.vectors": torch.stack(list(rows.values()))[:, 2:]},
    )


def open_voice(place: Path) -> StoredModel:
    """Read a run's folder, a checkpoint or an exported file, and refuse a model that converts no speech."""
    if place == Path(READY) and not place.exists():
        return ready_voices()
    stored = StoredModel.of_voice_file(place) if is_tensor_file(place) else StoredModel.of_checkpoint(place)
    trainer, path = stored.settings.trainer_class, stored.path
    if trainer.output == "text":
        kind = "a recogniser"
        remedy = "Use it with `timbrel transcribe`, or train a decoder with content.type=recognizer and content.name."
    elif trainer.output == "content":
        kind, remedy = "an encoder", f"Train a voice on it: -c live content.name={path}"
    elif trainer.output == "mask":
        kind, remedy = "a separator", "Export it with --as-base, and give that file with --separator."
    elif not trainer.converts:
        kind, remedy = "a vocoder", "Give a decoder's run, and this with --vocoder."
    else:
        return stored
    raise TimbrelError(f"{path} is {kind}, and no voice.", remedy, key="voice")


def is_voice_file(path: Path) -> bool:
    """Tell an exported voice by its header alone. A damaged file counts as one, so that it can be reported."""
    return format_of(path) in (VOICE_FORMAT.name, None)
