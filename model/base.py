"""A pretrained base: a run's weights without its speakers, for other runs to start from."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pydantic import NonNegativeFloat, NonNegativeInt
from torch import Tensor, nn

from decoder.base import Trainer
from model.build import build_model
from model.checkpoint import Checkpoint
from model.content.causal import CausalContentSettings
from model.content.stored import PART as ENCODER
from model.content.stored import Architecture
from model.files.bases import FORMAT, open_base
from model.files.tensors import SUFFIX, damaged
from model.settings import ModelSettings
from model.speaker.table import SpeakerTable
from model.voice import Statistics
from util.config.settings import Settings, parse_settings
from util.config.tree import differences
from util.errors import TimbrelError, name_few
from util.log import log

_LARGEST_HALF = 6e4
_INPUTS = {"trainer", "spectrum", "content_units", "prosody_inputs", "prosody_bins"}


class _Record(Settings):
    settings: ModelSettings
    statistics: Statistics  # of one nameless speaker
    encoder: Architecture | None = None
    steps: NonNegativeInt
    minutes: NonNegativeFloat
    versions: dict[str, str]


@dataclass(frozen=True, eq=False)
class Base:
    name: str
    settings: ModelSettings
    statistics: Statistics
    weights: Mapping[str, Tensor]

    @classmethod
    def named(cls, name: str) -> "Base":
        file = open_base(name)
        try:
            record = parse_settings(_Record, file.record)
        except TimbrelError as error:
            raise TimbrelError(f"{damaged(file.path)} Or it is from a later Timbrel. {error}") from error
        return cls(name, record.settings.with_encoder_in(file), record.statistics, file.tensors("model."))

    def misfits(self, settings: ModelSettings) -> list[str]:
        """What keeps a model with these settings from starting from it."""
        if changes := differences(_inputs(self.settings), _inputs(settings)):
            return changes
        with torch.random.fork_rng(devices=[]):
            wanted = build_model(settings, self.statistics).trainer.state_dict()
        names = {*wanted, *self.weights}
        if odd := {
            one
            for one in names
            if one not in wanted or one not in self.weights or wanted[one].shape != self.weights[one].shape
        }:
            changes = differences(self.settings.decoder_params, settings.decoder_params, "decoder_params.")
            return changes or [f"the weights {name_few(odd)}"]
        return []

    def known_statistics(self) -> dict[str, Any]:
        """Those that the weights depend on."""
        return {
            key: getattr(self.statistics, key) for key in ("content_mean", "content_deviation", "units", "alphabet")
        }

    def load_into(self, trainer: Trainer) -> None:
        own, weights = trainer.state_dict(), dict(self.weights)
        for name in _speaker_weights(trainer):  # newcomers start near the mean speaker, and apart
            weights[name] = weights[name] + 0.1 * own[name]
        trainer.load_base(weights, self.settings.decoder_settings())


def export_base(place: Path, path: Path, replace: bool = True) -> Checkpoint:
    """In float16, with the averaged weights and any discriminators. One mean stands for all speakers."""
    if path.suffix != SUFFIX:
        raise TimbrelError(f"A base is a safetensors file. End the name {path} with {SUFFIX}.")
    checkpoint = Checkpoint.load(place)
    settings, statistics = checkpoint.model_settings().with_encoder_near(place), checkpoint.model_statistics()
    weights = {**checkpoint.model, **checkpoint.ema}
    for name in _speaker_weights(checkpoint.voice().trainer):
        weights[name] = weights[name].mean(dim=0, keepdim=True)
    vectors = (
        torch.tensor(statistics.speaker_vectors).mean(dim=0, keepdim=True).tolist()
        if statistics.speaker_vectors
        else []
    )
    if len(statistics.speakers) == 1 and settings.trainer_class.converts:
        log.warning(f"This run has one speaker, so its base still sounds like {statistics.speakers[0]}.")
    nameless = {"speakers": [""], "pitch_ranges": [None], "inherited": [], "speaker_vectors": vectors}
    tensors = {f"model.{name}": _halved(weight) for name, weight in weights.items()}
    if (encoder := settings.own_encoder()) is not None:
        settings = settings.model_copy(update={"content": settings.content.model_copy(update={"name": path.name})})
        tensors |= {f"{ENCODER}.{name}": weight for name, weight in encoder.weights.items()}
    record = {
        "settings": settings.model_dump(mode="json", exclude={"vocoder"}),
        "statistics": statistics.model_dump(mode="json") | nameless,
        ENCODER: encoder and encoder.architecture.model_dump(mode="json"),
        "steps": checkpoint.iters,
        "minutes": checkpoint.training["position"]["seconds"] / 60,
        "versions": checkpoint.versions,
    }
    FORMAT.export(path, record, tensors, replace)
    return checkpoint


def _inputs(settings: ModelSettings) -> dict[str, Any]:
    """A causal encoder stands for its teacher, whose frames it predicts."""
    content = settings.content.teacher() if isinstance(settings.content, CausalContentSettings) else None
    content = content or settings.content.model_dump(mode="json")
    ignored = ("name", "float32") if content["type"] == "recognizer" else ("revision", "float32")
    content = {key: value for key, value in content.items() if key not in ignored}
    speaker = settings.speaker.model_dump(mode="json", exclude={"revision"})
    return {**settings.model_dump(mode="json", include=_INPUTS), "content": content, "speaker": speaker}


def _speaker_weights(trainer: nn.Module) -> list[str]:
    modules = trainer.named_modules(remove_duplicate=False)
    return [f"{name}.vectors" for name, module in modules if isinstance(module, SpeakerTable)]


def _halved(weight: Tensor) -> Tensor:
    return weight.half() if weight.is_floating_point() and bool((weight.abs() < _LARGEST_HALF).all()) else weight
