"""Where a run starts from: nothing, a checkpoint's whole state, or its weights alone."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dataset.ledger import Ledger
from model.checkpoint import Checkpoint
from model.content.huggingface import HuggingFaceSettings
from model.settings import SAMPLING, ModelSettings
from model.speaker.table import SpeakerTable
from model.voice import Statistics, Voice
from timbrel.training.settings import RunSettings
from util.config import differences
from util.errors import TimbrelError, name_few

# Weights mean nothing with other inputs or outputs. A resumed run keeps all of its model that is trained.
_FIXED_FOR_WEIGHTS = ("trainer", "spectrum", "content", "speaker")
_FIXED_FOR_RESUMING = tuple(key for key in ModelSettings.model_fields if key != "vocoder")


@dataclass(frozen=True)
class Start:
    path: Path
    resumes: bool  # False takes the weights only
    config: dict[str, Any]
    statistics: Statistics
    ledger: Ledger

    @classmethod
    def read(cls, path: Path, resumes: bool) -> "Start":
        checkpoint = Checkpoint.load(path, lazily=True)
        ledger = Ledger.from_tensors(checkpoint.recordings)
        return cls(path, resumes, checkpoint.config, checkpoint.model_statistics(), ledger)

    def with_same_encoder(self, settings: RunSettings) -> RunSettings:
        """Unless the config names a revision, the checkpoint's own is used, whatever the hub has since been given."""
        content, saved = settings.content, self.config["content"]
        if isinstance(content, HuggingFaceSettings) and content.revision is None and saved.get("name") == content.name:
            return settings.model_copy(update={"content": content.model_copy(update={"revision": saved["revision"]})})
        return settings

    def changes(self, settings: RunSettings, keys: Collection[str]) -> list[str]:
        now = settings.model_dump(mode="json")
        changes = differences({key: self.config.get(key) for key in keys}, {key: now[key] for key in keys})
        # The revision identifies an encoder, so its folder may move.
        return [change for change in changes if not change.startswith("content.name:")]

    def check_settings(self, settings: RunSettings) -> None:
        changes = self.changes(settings, _FIXED_FOR_RESUMING if self.resumes else _FIXED_FOR_WEIGHTS)
        if changes := [change for change in changes if not change.startswith(f"decoder_params.{SAMPLING}.")]:
            raise self._misfit(changes)

    def check_speakers(self, speakers: Collection[str], among: bool = False) -> None:
        """A resumed run needs its own speakers: exactly, or at least `among` those given."""
        own = set(self.statistics.speakers)
        if self.resumes and not (own <= set(speakers) if among else own == set(speakers)):
            data = self.config["data"]
            raise TimbrelError(
                f"{self.path} was trained on {data or 'the demo corpus'}, and today's data has other speakers "
                f"(missing: {name_few(own.difference(speakers))}; new: {name_few(set(speakers) - own)}). "
                f"To resume, {f'give --data {data} with its speakers as they were' if data else 'leave out --data'}. "
                f"To fine-tune on today's data, choose a new -e and add: -p {self.path} load_only_params=true"
            )

    def load_weights(self, checkpoint: Checkpoint, voice: Voice, settings: RunSettings) -> None:
        """Every weight, or an error. Speakers are matched by name, and new ones keep their fresh vectors."""
        weights = dict(checkpoint.model)
        for name, module in voice.trainer.named_modules():
            if isinstance(module, SpeakerTable) and (key := f"{name}.vectors") in weights:
                weights[key] = module.adopt(weights[key], self.statistics.speakers)
        wanted = voice.trainer.state_dict()
        if wanted.keys() != weights.keys() or any(wanted[name].shape != weights[name].shape for name in wanted):
            raise self._misfit(self.changes(settings, _FIXED_FOR_RESUMING))
        voice.trainer.load_state_dict(weights)

    def _misfit(self, changes: Collection[str]) -> TimbrelError:
        return TimbrelError(
            f"{self.path} does not fit this config (checkpoint -> config):\n"
            + "".join(f"  {change}\n" for change in changes)
            + "Use the settings that it was trained with, or start a new run with another -e and no -p."
        )
