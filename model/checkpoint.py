"""What a checkpoint holds. docs/developing.md describes the format."""

from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from model.build import restore_model
from model.files.checkpoints import FORMAT, FORMAT_VERSION, read_checkpoint
from model.settings import ModelSettings
from model.voice import Statistics, Voice
from util.config.settings import parse_settings
from util.files import atomic_write


@dataclass(frozen=True)
class Checkpoint:
    """Tensors and plain types only, so that `torch.load(weights_only=True)` reads it."""

    config: dict[str, Any]  # every setting, resolved
    statistics: dict[str, Any]
    model: dict[str, Tensor]
    ema: dict[str, Tensor]  # averaged values of some of `model`'s entries
    epochs: int  # completed
    iters: int  # steps completed
    training: dict[str, Any]  # the rest of the loop's state, by name
    score: float | None  # the validation score of these weights, if they were validated
    scored_on: str | None  # a fingerprint of the metric, items and settings behind that score
    run_id: str
    saved_as: str  # the file's name; a copy under another name is the user's own
    recordings: dict[str, Tensor] = field(default_factory=dict)  # a SplitRecord's digests, by split
    versions: dict[str, str] = field(default_factory=dict)  # of the software that wrote it

    def save(self, path: Path) -> None:
        contents = {entry.name: getattr(self, entry.name) for entry in fields(self)}
        torch.serialization.set_crc32_options(True)  # the default, on which `check_whole` relies
        with atomic_write(path) as file:
            torch.save({"format": FORMAT, "format_version": FORMAT_VERSION, **contents}, file)

    @classmethod
    def load(cls, path: Path, lazily: bool = False) -> "Checkpoint":
        required = [entry.name for entry in fields(cls) if entry.default_factory is MISSING]
        contents = read_checkpoint(path, required, lazily)
        return cls(**{entry.name: contents[entry.name] for entry in fields(cls) if entry.name in contents})

    def model_settings(self) -> ModelSettings:
        saved = {key: value for key, value in self.config.items() if key in ModelSettings.model_fields}
        return parse_settings(ModelSettings, saved)

    def model_statistics(self) -> Statistics:
        return parse_settings(Statistics, self.statistics, "statistics")

    def voice(self) -> Voice:
        """On the CPU, in eval mode, with the averaged weights."""
        return restore_model(self.model_settings(), self.model_statistics(), {**self.model, **self.ema}, self.saved_as)
