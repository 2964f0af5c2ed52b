"""What every stage is given."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from dataset.corpus import Corpus
from timbrel.training.config import load_config
from timbrel.training.data import list_recordings, prepare_data
from timbrel.training.settings import RunSettings

DECODERS = ("fastspeech2", "taco_ar", "taco_mol", "grad_tts", "flow", "diffwave", "vits")


@dataclass(frozen=True)
class Job:
    data: Path
    folder: Path  # for caches, runs and audio
    device: torch.device
    decoders: Sequence[str]
    overrides: Sequence[str]
    compiles: bool
    items: int

    def words(self, *overrides: str) -> list[str]:
        """The overrides of a run, with these last."""
        return [
            f"dump_dir={self.folder / 'dump'}",
            f"ngpu={int(self.device.type == 'cuda')}",
            *self.overrides,
            *overrides,
        ]

    def settings(self, config: str, *overrides: str) -> RunSettings:
        return load_config(config, self.words(*overrides), self.data).settings

    def prepared(self, settings: RunSettings) -> Corpus:
        return prepare_data(settings, list_recordings(settings), self.device)
