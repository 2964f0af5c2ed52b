"""The checkpoint that a run starts from: choosing it, checking that it fits, and logging what has changed."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dataset.corpora import folders_of
from dataset.corpus import Corpus
from dataset.recordings import Recording
from dataset.split_record import SplitRecord
from model.files.checkpoints import Checkpoint, EasyVCCheckpointError, check_whole
from model.settings import SAMPLING, ModelSettings
from model.voice import Statistics
from timbrel.training.checkpoints.manager import CheckpointManager
from timbrel.training.config.settings import RunSettings
from timbrel.training.hardware import Hardware
from timbrel.training.progress import LIMIT_KEYS, TrainingProgress
from util.config.settings import parse_settings
from util.config.tree import differences
from util.errors import TimbrelError, name_few
from util.log import log
from util.text import nfc

_OUTPUTS = ("trainer", "spectrum")  # which even fine-tuning cannot change
_ENCODERS = ("content", "live_content", "speaker")
_ROUNDING = "content.float32:"
_FIXED_FOR_RESUMING = tuple(key for key in ModelSettings.model_fields if key not in ("vocoder", "retrieval"))


@dataclass(frozen=True)
class ResumePoint:
    """The checkpoint that a run starts from, without its tensors."""

    path: Path
    resumes: bool  # False takes the weights only
    config: dict[str, Any]
    statistics: Statistics
    split_record: SplitRecord
    progress: TrainingProgress
    run_id: str
    own_config: dict[str, Any] | None  # `ConfigFile.own`, if the checkpoint records it
    origin: dict[str, Any]  # `as_origin` of the checkpoint that its own run began from, if any
    went_back_to: str | None  # the checkpoint of its own that its run was last given with -p
    circumstances: dict[str, Any]  # the hardware and the amount of data, see `circumstances`

    @classmethod
    def read(cls, path: Path, resumes: bool) -> "ResumePoint":
        checkpoint = Checkpoint.load(path, lazily=True)
        try:  # this gives a default to any setting that another package's trainer has gained
            settings = parse_settings(RunSettings, checkpoint.config).resolved()
        except TimbrelError as error:
            raise error.prefixed(f"Cannot start from {path}.") from error
        return cls(
            path,
            resumes,
            settings.model_dump(mode="json"),
            parse_settings(Statistics, checkpoint.statistics, "statistics"),
            SplitRecord.from_tensors(checkpoint.recordings),
            TrainingProgress(**checkpoint.training["position"]),
            checkpoint.run_id,
            checkpoint.training["own_config"],
            checkpoint.training["origin"],
            checkpoint.training["went_back_to"],
            checkpoint.training["circumstances"],
        )

    def as_origin(self) -> dict[str, Any]:
        """Identify this checkpoint both by its path and by its contents, for the run that begins from it."""
        return {"path": str(self.path.resolve()), "state": f"{self.run_id} at step {self.progress.steps}"}

    def began(self, later: "ResumePoint") -> bool:
        """Whether the run of `later` began from this file, which may have been moved or replaced since."""
        return bool(self.as_origin().items() & later.origin.items())

    def with_same_encoder(self, settings: RunSettings) -> RunSettings:
        """Pin each encoder and language model to the checkpoint's revision, unless the settings name another."""
        for section in _ENCODERS:
            encoder, saved = getattr(settings, section), self.config[section]
            given = encoder.model_dump() if encoder and saved else {}
            if ("revision", None) in given.items() and all(
                given.get(key) == saved.get(key) for key in ("type", "name")
            ):
                settings = settings.model_copy(
                    update={section: encoder.model_copy(update={"revision": saved["revision"]})}
                )
        prior, saved = settings.language_model(), self.config["decoder_params"].get("prior")
        if prior and prior.revision is None and isinstance(saved, dict) and saved.get("name") == prior.name:
            settings = settings.with_language_model(prior.model_copy(update={"revision": saved.get("revision")}))
        return settings.with_encoder_near(self.path)

    def with_same_speakers(self, settings: RunSettings) -> RunSettings:
        """Give a resumed run its stored `single_speaker`, so that it groups its recordings as it did."""
        if not self.resumes or settings.single_speaker is True:
            return settings
        return settings.model_copy(update={"single_speaker": self.config["single_speaker"]})

    def name_for_all(self, settings: RunSettings, recordings: Sequence[Recording]) -> str | None:
        """Return the name of a resumed run's only speaker, if today's listing of the same data names them otherwise."""
        (name, *others), listed = self.statistics.own_speakers, {one.speaker for one in recordings}
        if not self.resumes or others or name in listed:
            return None
        if settings.merges_speakers and len(listed) == 1 and not self.changes(settings, ["data"]):
            return name
        # A run that could not read a table's speakers has named all of them after their folder.
        if self.changes(settings, ["data"]) or not all(
            name in Path(nfc(os.path.abspath(one.path))).parts for one in recordings
        ):
            return None
        if len(listed) > 1:
            log.warning(
                f"This run has taken {name_few(listed)} as one speaker, and goes on so. A new run tells them apart."
            )
        return name

    def changes(self, settings: RunSettings, keys: Collection[str]) -> list[str]:
        """List how `settings` differ from the checkpoint's within these top-level keys."""
        now = settings.model_dump(mode="json")
        changes = differences({key: self.config.get(key) for key in keys}, {key: now[key] for key in keys})
        # The revision identifies an encoder, so its folder may move.
        moves = tuple(f"{section}.name:" for section in _ENCODERS if "revision" in (now[section] or ()))
        return [change for change in changes if not change.startswith((*moves, _ROUNDING))]

    def model_changes(self, settings: RunSettings) -> list[str]:
        """List the changes of the model that rule out resuming."""
        return [change for change in self.changes(settings, _FIXED_FOR_RESUMING) if is_fixed(change, settings)]

    def check_settings(self, settings: RunSettings) -> None:
        """Refuse settings under which the weights cannot be resumed, or fine-tuned."""
        inputs = settings.task.input_keys
        if self.resumes:
            changes = self.model_changes(settings)
        else:  # with `skip_weights`, the user can leave out the layers that read the inputs
            changes = self.changes(settings, _OUTPUTS if settings.skip_weights else _OUTPUTS + inputs)
        if changes:
            raise self.misfit(changes)
        if not self.resumes and (changes := self.changes(settings, inputs)):
            log.warning(f"The weights were trained on other inputs ({'; '.join(changes)}), and must learn these anew.")

    def check_speakers(self, speakers: Collection[str]) -> None:
        """Refuse to resume on data that lacks any of the run's own speakers."""
        if self.resumes and (missing := set(self.statistics.own_speakers).difference(speakers)):
            data = self.config["data"] and ", ".join(map(str, folders_of(self.config["data"])))
            new = set(speakers).difference(self.statistics.own_speakers)
            raise TimbrelError(
                f"{self.path} was trained on {data or 'the demo corpus'}, and today's data has other speakers "
                f"(missing: {name_few(missing)}; new: {name_few(new)}).",
                f"To resume, {'give that data with its speakers as they were' if data else 'leave out --data'}, "
                "or use --resume with the run's folder. "
                f"To fine-tune on today's data, choose a new -e and add: -p {self.path} load_only_params=true",
                key="data",
            )

    def misfit(self, changes: Collection[str], advice: str = "") -> TimbrelError:
        return TimbrelError(
            f"{self.path} does not fit this config (checkpoint -> config):\n"
            + "".join(f"  {change}\n" for change in changes),
            f"Use the settings that it was trained with, or start afresh: no -p, and another -e or --reset. {advice}",
            key="reset",
        )


def is_fixed(key_path: str, settings: RunSettings) -> bool:
    """Whether a setting, or a line of `changes` that begins with it, is one that a resumed run cannot change."""
    free = tuple(f"decoder_params.{key}" for key in (f"{SAMPLING}.", *settings.task.resumable_params))
    return re.split("[.:]", key_path)[0] in _FIXED_FOR_RESUMING and not key_path.startswith(free)


def read_given(path: Path, settings: RunSettings) -> ResumePoint:
    """Verify and read the checkpoint that -p names. A damaged one is an error, whatever else the folder holds."""
    try:
        check_whole(path)
        start = ResumePoint.read(path, resumes=not settings.load_only_params)
    except EasyVCCheckpointError:
        raise
    except TimbrelError as error:
        raise TimbrelError(
            str(error), "A run that has checkpoints of its own goes on without -p.", key="pretrained_model"
        ) from error
    if start.resumes and settings.skip_weights and start.changes(settings, ["skip_weights"]):
        raise TimbrelError("skip_weights is for fine-tuning, and -p alone resumes. Add load_only_params=true.")
    return start


def preferred(given: ResumePoint | None, newest: ResumePoint | None) -> ResumePoint | None:
    """Choose between the checkpoint that -p names and the run's newest.

    The given one wins where the folder has no run, or where it is the run's own. A run that is being fine-tuned from
    one of its own checkpoints goes on, since the same command would otherwise undo its steps.
    """
    if given is None or newest is None:
        return given or newest
    return given if given.run_id == newest.run_id and (given.resumes or not given.began(newest)) else newest


def choose_start(
    checkpoints: CheckpointManager, given: ResumePoint | None, settings: RunSettings, afresh: str
) -> ResumePoint | None:
    """Return the `preferred` checkpoint, or refuse a start that would lose work. `afresh` says how to ask for one."""
    if (latest := checkpoints.latest()) is None:
        if given is None:
            checkpoints.check_none_foreign(afresh)
        if given is None or given.run_id != checkpoints.run_id:
            checkpoints.check_none_damaged(afresh)
        return given
    newest = ResumePoint.read(latest, resumes=True)
    if given is not None and preferred(given, newest) is given:
        return _go_back(given, newest, settings) if given.resumes else given
    if given is not None and not given.began(newest):
        raise TimbrelError(
            f"The run in {latest.parent.parent} is at step {newest.progress.steps}, and did not begin from "
            f"{given.path}. To go on with it, leave out -p. To start from that file, {afresh}."
        )
    began = "" if given is None else f" It began from {given.path}, which is not loaded again."
    log.info(f"This run already has checkpoints, so it goes on.{began} For a fresh start, {afresh}.")
    return newest


def _go_back(given: ResumePoint, newest: ResumePoint, settings: RunSettings) -> ResumePoint:
    """Go back to one of the run's own checkpoints, unless the same command has done so and would repeat its steps."""
    path = str(given.path.resolve())
    changes = newest.changes(
        newest.with_same_encoder(settings), RunSettings.model_fields.keys() - {*LIMIT_KEYS, "base"}
    )
    if newest.went_back_to != path or changes:
        return replace(given, went_back_to=path)
    log.info(f"This run has already gone on from {given.path} with these settings, so it takes its newest checkpoint.")
    return newest


def circumstances(corpus: Corpus, hardware: Hardware, settings: RunSettings) -> dict[str, Any]:
    """Describe the hardware and the amount of data, so that a resumed run can log a change in them."""
    return {
        "hardware": hardware.describe(),
        "batches a step": hardware.processes * settings.accumulate,
        "recordings": len(corpus.hashes()),
    }


def log_changes(start: ResumePoint, settings: RunSettings, corpus: Corpus, hardware: Hardware) -> None:
    """Log what differs from the time when a resumed checkpoint was written."""
    changes = start.changes(settings, [key for key in RunSettings.model_fields if key != "load_only_params"])
    changes += differences(start.circumstances, circumstances(corpus, hardware, settings))
    if added := sum(not start.split_record.has_bytes(audio_hash) for audio_hash in corpus.hashes().values()):
        changes.append(f"new recordings: {added}")
    if changes:
        log.info(f"Changed since the checkpoint: {'; '.join(changes)}.")
