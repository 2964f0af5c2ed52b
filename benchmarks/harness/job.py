"""What every stage is given."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

import timbrel
from dataset.corpus import Corpus
from dataset.layouts import find_recordings
from timbrel.training.config.loading import load_config
from timbrel.training.config.settings import RunSettings
from timbrel.training.data.prepare import list_recordings, prepare_data

DECODERS = ("fastspeech2", "taco_ar", "taco_mol", "grad_tts", "flow", "diffwave", "vits", "source_filter")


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

    def some_files(self, count: int = 10) -> list[Path]:
        recordings = find_recordings(self.data)
        return [one.path for one in recordings[:: max(1, len(recordings) // count)]][:count]

    def barely_trained(self, config: str) -> Path:
        """A run of one step, which is as quick to use as any."""
        overrides = self.words("max_steps=1", "valid_items=1", "valid_previews=0", "verbosity=quiet")
        return timbrel.train(config, data=self.data, log_dir=self.folder / "voices", overrides=overrides)
