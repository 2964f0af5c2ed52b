"""Writing a stored model as one file: a voice to convert with, or a base to train from."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from model.base import speaker_tables
from model.content.easyvc import EasyVCContentSettings
from model.content.stored import PART as ENCODER
from model.content.stored import OwnEncoderSettings
from model.files.bases import FORMAT as BASE_FORMAT
from model.files.frames import Frames
from model.files.tensors import SUFFIX, TensorFormat
from model.stored import VOICE_FORMAT, StoredModel
from model.vocoder.neural import NeuralSettings
from util.errors import TimbrelError
from util.files import exporting
from util.hub import is_folder
from util.log import log

_LARGEST_HALF = 6e4


def export_voice(stored: StoredModel, path: Path, frames: Mapping[int, Frames] | None, overwrite: bool = True) -> None:
    """Write all that conversion needs, and no name of a file of the data. `frames` are each speaker's merged ones."""
    check_name(path)
    settings, voice = stored.settings, stored.voice()
    if isinstance(settings.content, EasyVCContentSettings) and not settings.content.is_computable:
        raise TimbrelError(
            f"This voice converts only what EasyVC has dumped with {settings.content.name}, so it would be of no use "
            "elsewhere.",
            f"Train with another encoder. {settings.content.nearest}",
        )
    outside = [one for one in (settings.content, settings.speaker) if not isinstance(one, OwnEncoderSettings)]
    for section in (one.model_dump() for one in outside):
        if section.keys() >= {"name", "revision"} and is_folder(section["name"]):
            log.warning(f"The encoder in {section['name']} is not in the file. Other machines need it at that path.")
    if frames is None:
        settings = settings.model_copy(update={"retrieval": 0.0})
    if (vocoder := voice.stored_vocoder) is not None:
        voice.vocoder_on(voice.device)  # which checks its mel settings and weights
    stored = replace(stored, settings=settings, weights=voice.inference_weights(), vocoder=vocoder)
    _write(VOICE_FORMAT, stored, frames or {}, path, overwrite)


def export_base(stored: StoredModel, path: Path, overwrite: bool = True) -> None:
    """Write the weights in float16, with any discriminators, and with one nameless mean in place of the speakers."""
    check_name(path)
    statistics, weights = stored.statistics, dict(stored.weights)
    if len(statistics.speakers) == 1 and stored.settings.trainer_class.converts:
        log.warning(f"This run has one speaker, so its base still sounds like {statistics.speakers[0]}.")
    for name in speaker_tables(stored.voice().trainer):
        weights[name] = weights[name].mean(dim=0, keepdim=True)
    vectors = (tuple(torch.tensor(given).mean(dim=0).tolist()),) if (given := statistics.speaker_vectors) else ()
    nameless = {"speakers": ("",), "pitch_ranges": (None,), "inherited": (), "speaker_vectors": vectors}
    halved = {name: _halved(weight) for name, weight in weights.items()}
    settings = stored.settings.model_copy(update={"live_content": None})  # a run that starts from it names its own
    statistics = statistics.model_copy(update=nameless)
    stored = replace(stored, settings=settings, statistics=statistics, weights=halved, recordings={})
    _write(BASE_FORMAT, stored, {}, path, overwrite)


def check_name(path: Path) -> None:
    if path.suffix != SUFFIX:
        raise TimbrelError("A voice or a base is a safetensors file.", f"End the name {path} with {SUFFIX}.")


def _write(kind: TensorFormat, stored: StoredModel, frames: Mapping[int, Frames], path: Path, overwrite: bool) -> None:
    """Write the model with its vocoder and its own encoder inside, so that it names neither by a path."""
    encoder, vocoder = stored.settings.own_encoder(), stored.vocoder
    is_named = isinstance(stored.settings.vocoder, NeuralSettings)
    settings = stored.settings.model_dump(mode="json", exclude={"vocoder"} if is_named else None)
    parts = {"model": stored.weights, "recordings": stored.recordings}
    parts |= {f"frames.{speaker}": own for speaker, own in frames.items()}
    if encoder is not None:
        parts[ENCODER], settings[stored.settings.own_encoder_key]["name"] = encoder.weights, path.name
    metadata: dict[str, object] = {
        "settings": settings,
        "statistics": stored.statistics.model_dump(mode="json"),
        ENCODER: encoder and encoder.architecture.model_dump(mode="json"),
        "steps": stored.steps,
        "minutes": stored.minutes,
        "versions": stored.versions,
    }
    if kind is VOICE_FORMAT:
        parts["vocoder"] = vocoder.weights() if vocoder else {}
        metadata["vocoder"] = vocoder and vocoder.architecture.model_dump(mode="json")
    tensors = {f"{part}.{name}": tensor for part in parts for name, tensor in parts[part].items()}
    with exporting(path):
        kind.write(path, metadata, tensors, overwrite)


def _halved(weight: Tensor) -> Tensor:
    return weight.half() if weight.is_floating_point() and bool((weight.abs() < _LARGEST_HALF).all()) else weight
