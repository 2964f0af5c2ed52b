"""What the main rank settles before training starts, and sends to the others."""

import io
import pickle
import sys
from dataclasses import dataclass, is_dataclass, replace
from pathlib import PurePath
from typing import Any

import torch

from dataset.cache.store import FeatureStore
from dataset.corpus import Corpus
from model.voice import Statistics
from timbrel.training.checkpoints.resume import ResumePoint
from timbrel.training.config.loading import Config
from timbrel.training.config.settings import RunSettings
from timbrel.training.hardware import Hardware
from timbrel.training.progress import Limits
from timbrel.training.setup.run_folder import RunFolder
from util.config.settings import Settings

_OWN_PACKAGES = ("timbrel", "model", "decoder", "dataset", "util")


@dataclass(frozen=True)
class Plan:
    """All that a process needs to train: the settings, the start, the prepared data and its statistics."""

    config: Config
    folder: RunFolder
    run_id: str
    start: ResumePoint | None
    hardware: Hardware
    corpus: Corpus
    statistics: Statistics
    versions: dict[str, str]
    is_compared: bool

    @property
    def limits(self) -> Limits:
        return limits_of(self.config.settings, self.is_compared)

    def to_bytes(self) -> bytes:
        return pickle.dumps(self)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Plan":
        return _PlainUnpickler(io.BytesIO(data)).load()


def limits_of(settings: RunSettings, is_compared: bool) -> Limits:
    """Return a run's limits. One in a comparison uses its minutes to the end, so that all entries get the same."""
    return replace(settings.limits, prefers_whole_epochs=not is_compared)


class _PlainUnpickler(pickle.Unpickler):
    """An unpickler that builds only Timbrel's own records, since the bytes may have crossed a network."""

    def find_class(self, module: str, name: str) -> Any:
        found = vars(sys.modules[module]).get(name) if module in sys.modules else None
        if isinstance(found, torch.dtype):
            return found
        if isinstance(found, type):
            is_own_record = is_dataclass(found) and found.__module__.partition(".")[0] in _OWN_PACKAGES
            if is_own_record or issubclass(found, Settings | FeatureStore | PurePath):
                return found
        raise pickle.UnpicklingError(f"A plan cannot hold {module}.{name}. Do all nodes run the same Timbrel?")
