"""A checkpoint that a run starts from, with its whole state or its weights alone, and whether it fits."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dataset.corpora import folders_of
from dataset.ledger import Ledger
from model.checkpoint import Checkpoint
from model.settings import SAMPLING, ModelSettings
from model.voice import Statistics
from timbrel.training.position import Position
from timbrel.training.settings import RunSettings, with_later_defaults
from util.config import differences
from util.errors import TimbrelError, name_few
from util.log import log

# Weights mean nothing with other inputs or outputs. A resumed run keeps all of its model that is trained.
_OUTPUTS, _INPUTS = ("trainer", "spectrum"), ("content", "prosody_inputs", "prosody_bins", "speaker")
_ENCODERS = ("content", "speaker")
_ROUNDING = "content.float32:"
_RECOGNIZERS_TEACHING = ("prior", "augmentation", "matching.beam", "matching.lengths", "matching.replace")
_FIXED_FOR_RESUMING = tuple(key for key in ModelSettings.model_fields if key not in ("vocoder", "retrieval"))


@dataclass(frozen=True)
class Start:
    path: Path
    resumes: bool  # False takes the weights only
    config: dict[str, Any]
    statistics: Statistics
    ledger: Ledger
    position: Position
    run_id: str
    origin: dict[str, Any]  # `as_origin` of the checkpoint that its own run began from, if any
    went_back_to: str | None  # the checkpoint of its own that its run was last given with -p
    circumstances: dict[str, Any]  # what shapes a run besides its settings

    @classmethod
    def read(cls, path: Path, resumes: bool) -> "Start":
        checkpoint = Checkpoint.load(path, lazily=True)
        return cls(
            path,
            resumes,
            with_later_defaults(checkpoint.config),
            checkpoint.model_statistics(),
            Ledger.from_tensors(checkpoint.recordings),
            Position(**checkpoint.training["position"]),
            checkpoint.run_id,
            checkpoint.training.get("origin", {}),
            checkpoint.training.get("went_back_to"),
            checkpoint.training.get("circumstances", {}),
        )

    def as_origin(self) -> dict[str, Any]:
        return {"path": str(self.path.resolve()), "state": f"{self.run_id} at step {self.position.steps}"}

    def began(self, later: "Start") -> bool:
        """Whether the run of `later` began from this file, which may have been moved or replaced since."""
        return bool(self.as_origin().items() & later.origin.items())

    def with_same_encoder(self, settings: RunSettings) -> RunSettings:
        """Unless the config names a revision, the checkpoint's own is used, whatever the hub has since been given."""
        for section in _ENCODERS:
            encoder, saved = getattr(settings, section), self.config[section]
            given = encoder.model_dump()
            if ("revision", None) in given.items() and all(
                given.get(key) == saved.get(key) for key in ("type", "name")
            ):
                settings = settings.model_copy(
                    update={section: encoder.model_copy(update={"revision": saved["revision"]})}
                )
        return settings.with_encoder_near(self.path)

    def changes(self, settings: RunSettings, keys: Collection[str]) -> list[str]:
        now = settings.model_dump(mode="json")
        changes = differences({key: self.config.get(key) for key in keys}, {key: now[key] for key in keys})
        # The revision identifies an encoder, so its folder may move.
        moves = tuple(f"{section}.name:" for section in _ENCODERS if "revision" in now[section])
        return [change for change in changes if not change.startswith((*moves, _ROUNDING))]

    def model_changes(self, settings: RunSettings) -> list[str]:
        changes = self.changes(settings, _FIXED_FOR_RESUMING)
        free = [f"{SAMPLING}.", *(_RECOGNIZERS_TEACHING if settings.trainer_class.output == "text" else ())]
        return [one for one in changes if not one.startswith(tuple(f"decoder_params.{key}" for key in free))]

    def check_settings(self, settings: RunSettings) -> None:
        inputs = _INPUTS if settings.trainer_class.converts else ()
        if self.resumes:
            changes = self.model_changes(settings)
        else:  # with `skip_weights`, the user can leave out the layers that read the inputs
            changes = self.changes(settings, _OUTPUTS if settings.skip_weights else _OUTPUTS + inputs)
        if changes:
            raise self.misfit(changes)
        if not self.resumes and (changes := self.changes(settings, inputs)):
            log.warning(f"The weights were trained on other inputs ({'; '.join(changes)}), and must learn these anew.")

    def check_speakers(self, speakers: Collection[str]) -> None:
        """A resumed run needs all of its own speakers."""
        if self.resumes and (missing := set(self.statistics.own_speakers).difference(speakers)):
            data = self.config["data"] and ", ".join(map(str, folders_of(self.config["data"])))
            new = set(speakers).difference(self.statistics.own_speakers)
            raise TimbrelError(
                f"{self.path} was trained on {data or 'the demo corpus'}, and today's data has other speakers "
                f"(missing: {name_few(missing)}; new: {name_few(new)}). "
                f"To resume, {'give that data with its speakers as they were' if data else 'leave out --data'}. "
                f"To fine-tune on today's data, choose a new -e and add: -p {self.path} load_only_params=true"
            )

    def misfit(self, changes: Collection[str], advice: str = "") -> TimbrelError:
        return TimbrelError(
            f"{self.path} does not fit this config (checkpoint -> config):\n"
            + "".join(f"  {change}\n" for change in changes)
            + f"Use the settings that it was trained with, or start afresh: no -p, and another -e or --reset. {advice}"
        )
