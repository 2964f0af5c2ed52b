"""A trained voice that is to be evaluated, with what the report says about it."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dataset.cache.hashing import hash_file
from dataset.corpora import folders_of
from dataset.split_record import SplitRecord
from model.files.checkpoints import BEST_NAME
from model.settings import ModelSettings
from model.stored import StoredModel, open_voice
from model.voice import Statistics, Voice
from timbrel.conversion.options import ValueOptions
from util import metrics_log
from util.errors import TimbrelError
from util.seeds import derive_seed

Curves = dict[str, list[tuple[float, float, int]]]  # minutes, value and steps, by validation metric


@dataclass(frozen=True)
class Changes:
    """Changes to a stored voice, which mean what the same flags of `timbrel convert` do."""

    sampling: Mapping[str, Any] = field(default_factory=dict)
    vocoder: str | None = None
    retrieval: float | None = None


@dataclass(frozen=True)
class Candidate:
    name: str
    path: Path
    digest: str
    config: Mapping[str, Any]  # empty for an exported file
    changes: Changes  # already applied to `settings`
    vocoder: str  # a fingerprint, which voices with the same vocoder share
    settings: ModelSettings
    statistics: Statistics
    split_record: SplitRecord
    parameters: int  # without discriminators
    steps: int
    minutes: float  # of training, up to this checkpoint
    budget: tuple[int, float]  # the steps and minutes that it was chosen from: for best.pth, the whole run's
    curves: Curves
    row: str  # of the report, which it shares with the same config's other seeds
    replicate: int = 0  # its place among those seeds

    @classmethod
    def load(cls, name: str, place: Path, changes: Changes) -> "Candidate":
        ValueOptions.parse({"retrieval": changes.retrieval})
        stored = open_voice(place).changed(changes.sampling, changes.vocoder)
        path, voice = stored.path, stored.voice()
        if not stored.recordings and len(stored.statistics.speakers) > 1:  # a clone is its target in every pair
            raise TimbrelError(f"{path} does not record its test split. Resume its run for a step, and use the result.")
        speaking = [module for phase in voice.trainer.phases().values() if phase.averaged for module in phase.modules]
        steps, minutes = stored.steps, stored.minutes
        metrics = path.absolute().parent.parent / metrics_log.FILE_NAME
        validations = metrics_log.read_validations(metrics) if stored.config else []
        later = [(one["step"], one["seconds"] / 60) for one in validations] if path.name == BEST_NAME else []
        return cls(
            name=name,
            path=path.absolute(),
            digest=hash_file(path),
            config=stored.config or {},
            changes=changes,
            vocoder=_describe_vocoder(voice),
            settings=voice.settings,
            statistics=voice.statistics,
            split_record=SplitRecord.from_tensors(stored.recordings),
            parameters=sum(weight.numel() for weight in {one for module in speaking for one in module.parameters()}),
            steps=steps,
            minutes=minutes,
            budget=max([(steps, minutes), *later]),
            curves=curves_of(validations),
            row=name,
        )

    @property
    def uses_vocoder(self) -> bool:
        return self.settings.trainer_class.output == "mel"

    @property
    def retrieval(self) -> float:
        return self.settings.retrieval if self.changes.retrieval is None else self.changes.retrieval

    @property
    def description(self) -> str:
        changes = {"vocoder": self.changes.vocoder, "retrieval": self.retrieval}
        return ", ".join([self.settings.trainer, *(f"{key} {value}" for key, value in changes.items() if value)])

    @property
    def has_step_budget(self) -> bool:
        return bool(self.config.get("max_steps")) and not self.config.get("max_minutes")

    @property
    def is_exported(self) -> bool:
        return not self.config

    @property
    def corpora(self) -> list[Path]:
        """The folders of its training data, which an exported file does not name."""
        return [] if self.is_exported else list(folders_of(self.config["data"]))

    def open(self) -> StoredModel:
        stored = open_voice(self.path).changed(self.changes.sampling, self.changes.vocoder)
        if hash_file(self.path) != self.digest:
            raise TimbrelError(f"{self.path} has changed during the evaluation.", "Let its run end, or score a copy.")
        return stored


def _describe_vocoder(voice: Voice) -> str:
    if (stored := voice.stored_vocoder) is None:
        return voice.settings.model_dump_json(include={"spectrum", "vocoder"})
    stored.check_fits(voice.settings.spectrum)
    sums = [f"{name} {zlib.crc32(one.float().numpy().tobytes())}" for name, one in sorted(stored.weights().items())]
    return f"{voice.settings.spectrum} {derive_seed(*sums)}"


def curves_of(validations: Sequence[Mapping[str, Any]]) -> Curves:
    curves: Curves = {}
    for record in validations:
        for tag, value in record.items():
            if tag.startswith(metrics_log.VALID) and value is not None:
                curves.setdefault(tag.removeprefix(metrics_log.VALID), []).append(
                    (record["seconds"] / 60, value, record["step"])
                )
    return curves
