"""The exported voice: all that conversion needs, in one file. docs/developing.md describes the format."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from pydantic import NonNegativeFloat, NonNegativeInt

from model.content.easyvc import EasyVCContentSettings
from model.content.stored import PART as ENCODER
from model.content.stored import Architecture as EncoderArchitecture
from model.files.checkpoints import find_checkpoint
from model.files.frames import Frames
from model.files.tensors import SUFFIX, TensorFormat, format_of, is_tensor_file
from model.settings import ModelSettings
from model.speaker.table import TableSettings
from model.stored import StoredVoice
from model.vocoder.architecture import StoredVocoder
from model.vocoder.griffin_lim import GriffinLimSettings
from model.vocoder.neural import Architecture, NeuralSettings
from model.voice import Statistics
from util.config.settings import Settings, parse_settings
from util.errors import TimbrelError
from util.hub import is_folder
from util.log import log

_FORMAT = TensorFormat("timbrel-voice", 2, has_digest=True)


class _Record(Settings):
    settings: ModelSettings
    statistics: Statistics
    vocoder: Architecture | None  # where there is one, it takes the place of `settings.vocoder`
    encoder: EncoderArchitecture | None = None  # of Timbrel's own, whose weights are then in the file
    steps: NonNegativeInt
    minutes: NonNegativeFloat
    versions: dict[str, str]


def open_voice(place: Path) -> StoredVoice:
    """From a run's folder, a checkpoint or an exported file."""
    return read_voice_file(place) if is_tensor_file(place) else StoredVoice.of_checkpoint(find_checkpoint(place))


def is_voice_file(path: Path) -> bool:
    """By its header alone. One that is damaged counts, so that it can be reported."""
    return format_of(path) in (_FORMAT.name, None)


def export_voice(stored: StoredVoice, path: Path, frames: Mapping[int, Frames] | None, replace: bool = True) -> None:
    """It names no file of the data, and leaves out what only training needs. `frames` are by speaker, and merged."""
    settings = stored.settings
    if path.suffix != SUFFIX:
        raise TimbrelError(f"A voice is exported as a safetensors file. End the name {path} with {SUFFIX}.")
    if isinstance(settings.content, EasyVCContentSettings) and not settings.content.is_computable:
        raise TimbrelError(
            f"This voice converts only what EasyVC has dumped with {settings.content.name}, so it would be of no use "
            f"elsewhere. Train with another encoder. {settings.content.nearest}"
        )
    if (encoder := settings.own_encoder()) is not None:
        settings = settings.model_copy(update={"content": settings.content.model_copy(update={"name": path.name})})
    for section in (settings.content.model_dump(), settings.speaker.model_dump()):
        if section.keys() >= {"name", "revision"} and is_folder(section["name"]):
            log.warning(f"The encoder in {section['name']} is not in the file. Other machines need it at that path.")
    if frames is None:
        settings = settings.model_copy(update={"retrieval": 0.0})
    voice = stored.voice()
    vocoder = voice.stored_vocoder
    parts = {"model": voice.speaking_weights(), "recordings": stored.recordings}
    if encoder is not None:
        parts[ENCODER] = encoder.weights
    if vocoder is not None:
        voice.vocoder_on(voice.device)  # which checks its mel settings and weights
        parts["vocoder"], settings = vocoder.weights(), settings.model_copy(update={"vocoder": GriffinLimSettings()})
    parts |= {f"frames.{speaker}": own for speaker, own in (frames or {}).items()}
    record = {
        "settings": settings.model_dump(mode="json"),
        "statistics": stored.statistics.model_dump(mode="json"),
        "vocoder": vocoder and vocoder.architecture.model_dump(mode="json"),
        ENCODER: encoder and encoder.architecture.model_dump(mode="json"),
        "steps": stored.steps,
        "minutes": stored.minutes,
        "versions": stored.versions,
    }
    tensors = {f"{part}.{name}": one for part in parts for name, one in parts[part].items()}
    _FORMAT.export(path, record, tensors, replace)


def read_voice_file(path: Path) -> StoredVoice:
    file = _FORMAT.read(path)
    try:
        record = parse_settings(_Record, file.record)
        if isinstance(record.settings.vocoder, NeuralSettings):
            raise TimbrelError("It names a vocoder elsewhere.")
        if not isinstance(record.settings.speaker, TableSettings) and not record.statistics.speaker_vectors:
            raise TimbrelError("Its speakers lack their embeddings.")
    except TimbrelError as error:
        raise TimbrelError(f"{path} is damaged, or from a later Timbrel. Get it again, or upgrade. {error}") from error
    kind, weights = record.vocoder, partial(file.tensors, "vocoder.")
    return StoredVoice(
        path=path,
        config=None,
        settings=record.settings.with_encoder_in(file),
        statistics=record.statistics,
        weights=file.tensors("model."),
        recordings=file.tensors("recordings."),
        steps=record.steps,
        minutes=record.minutes,
        versions=record.versions,
        find_frames=lambda: file,
        vocoder=None if kind is None else StoredVocoder(str(path), None, kind, weights),
    )
