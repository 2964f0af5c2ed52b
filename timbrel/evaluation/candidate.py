"""A trained voice as evaluation sees it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dataset.hashing import hash_file
from dataset.ledger import Ledger
from model.checkpoint import Checkpoint
from model.files.checkpoints import BEST_NAME, find_checkpoint
from model.settings import ModelSettings
from model.voice import Statistics
from util import metrics_log
from util.errors import TimbrelError

Curves = dict[str, list[tuple[float, float]]]  # minutes and value, by validation figure


@dataclass(frozen=True)
class Candidate:
    name: str
    path: Path
    digest: str
    config: Mapping[str, Any]
    sampling: Mapping[str, Any]  # the changes that `settings` already has
    settings: ModelSettings
    statistics: Statistics
    ledger: Ledger
    parameters: int  # without discriminators
    steps: int
    minutes: float  # of training, up to this checkpoint
    budget: tuple[int, float]  # the steps and minutes that it was chosen from: for best.pth, the whole run's
    curves: Curves

    @classmethod
    def load(cls, name: str, place: Path, sampling: Mapping[str, Any]) -> "Candidate":
        path = find_checkpoint(place)
        checkpoint = Checkpoint.load(path)
        if not checkpoint.recordings:
            raise TimbrelError(f"{path} does not record its test split. Resume its run for a step, and use the result.")
        voice = checkpoint.voice(sampling)
        speaking = [module for phase in voice.trainer.phases().values() if phase.averaged for module in phase.modules]
        steps, minutes = checkpoint.iters, checkpoint.training["position"]["seconds"] / 60
        validations = metrics_log.read_validations(path.absolute().parent.parent / metrics_log.FILE_NAME)
        later = [(one["step"], one["seconds"] / 60) for one in validations] if path.name == BEST_NAME else []
        return cls(
            name=name,
            path=path.absolute(),
            digest=hash_file(path),
            config=checkpoint.config,
            sampling=sampling,
            settings=voice.settings,
            statistics=voice.statistics,
            ledger=Ledger.from_tensors(checkpoint.recordings),
            parameters=sum(weight.numel() for weight in {one for module in speaking for one in module.parameters()}),
            steps=steps,
            minutes=minutes,
            budget=max([(steps, minutes), *later]),
            curves=curves_of(validations),
        )

    @property
    def uses_vocoder(self) -> bool:
        return self.settings.trainer_class.output == "mel"


def curves_of(validations: Sequence[Mapping[str, Any]]) -> Curves:
    curves: Curves = {}
    for record in validations:
        for tag, value in record.items():
            if tag.startswith(metrics_log.VALID) and value is not None:
                curves.setdefault(tag.removeprefix(metrics_log.VALID), []).append((record["seconds"] / 60, value))
    return curves
