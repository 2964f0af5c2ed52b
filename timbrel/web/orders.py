"""The request bodies of the studio's jobs. Each is checked before its job joins the queue."""

import math
import shlex
from pathlib import PureWindowsPath
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from model.files.checkpoints import FOLDER_NAME
from timbrel.conversion.options import ValueOptions
from timbrel.training.config.loading import SHIPPED_CONFIGS, flag, load_config
from timbrel.web.jobs import Job
from timbrel.web.library import Library
from timbrel.web.runs import minutes_of
from timbrel.web.workspace import ConflictError, Workspace, checked_name
from util.config.tree import parse_overrides
from util.errors import TimbrelError, name_choices

_NO_VOICES = ("base", "base_decoder", "causal_encoder", "clone", "recognizer", "separator", "vocoder")
Minutes = Annotated[float, Field(gt=0, le=100_000)]


def recipes() -> list[str]:
    return sorted(path.stem for path in SHIPPED_CONFIGS.glob("*.yaml") if path.stem not in _NO_VOICES)


class _Order(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    def checked(self, workspace: Workspace) -> dict[str, Any]:
        """Refuse an order that cannot be carried out, and return the request that its job stores."""
        return self.model_dump()


class Train(_Order):
    kind: Literal["train"]
    recordings: str
    name: str
    consent: bool = Field(description="That the user may use this voice")
    config: str = "voice"
    minutes: Minutes | None = None
    overrides: list[str] = []

    def checked(self, workspace: Workspace) -> dict[str, Any]:
        if not self.consent:
            raise TimbrelError("Confirm that the voice is your own, or that its owner has agreed.")
        if self.config not in recipes():
            raise TimbrelError(f"There is no recipe '{self.config}'. {name_choices(self.config, recipes())}")
        data = workspace.id_of(workspace.existing(checked_name(self.recordings), workspace.recordings))
        run = f"exp/{self.config}/{checked_name(self.name)}"
        if any((workspace.place(run) / FOLDER_NAME).glob("*.pth")):
            raise ConflictError(
                f"There is a voice named {self.name} already. Choose another name, or train that one on."
            )
        _check_idle(workspace, run)
        overrides = [*([f"max_minutes={self.minutes:g}"] if self.minutes else []), *self.overrides]
        if any(word.startswith("-") for word in overrides):
            raise TimbrelError("Write each override as key=value, such as batch_size=8.")
        _check_stays_inside(parse_overrides(overrides), workspace)
        # By its path, since a file of the recipe's name in the folder would come first.
        load_config(SHIPPED_CONFIGS / f"{self.config}.yaml", overrides, data)
        if (workspace.root / self.config).is_file():
            raise ConflictError(f"The file {self.config} in the studio's folder hides the recipe. Rename it.")
        words = ["train", "-c", self.config, "--data", data, *flag("-e", checked_name(self.name)), *overrides]
        arguments = {
            "model_config": self.config,
            "data": data,
            "exp_name": checked_name(self.name),
            "overrides": overrides,
        }
        return _training(self, run, words, arguments)


class Resume(_Order):
    kind: Literal["resume"]
    run: str
    more_minutes: Minutes | None = None

    def checked(self, workspace: Workspace) -> dict[str, Any]:
        _check_idle(workspace, self.run)
        if not any(((run := workspace.place(self.run)) / FOLDER_NAME).glob("*.pth")):  # it has not saved yet
            if not (earlier := [job.request for job in Job.all_in(workspace) if job.request.get("run") == self.run]):
                raise TimbrelError("This run was stopped before it had saved anything. Start it as you first did.")
            return earlier[-1]
        longer = []
        if self.more_minutes:
            total = math.ceil(100 * (minutes_of(run) + self.more_minutes)) / 100
            longer = [f"max_minutes={total:g}", "max_steps=null", "epochs=null", "early_stopping=null"]
        return _training(
            self, self.run, ["train", *flag("--resume", self.run), *longer], {"resume": self.run, "overrides": longer}
        )


class Demo(_Order):
    kind: Literal["demo"]

    def checked(self, workspace: Workspace) -> dict[str, Any]:
        _check_idle(workspace, run := "exp/voice/demo")
        return _training(self, run, ["demo"], {})


class Convert(_Order, ValueOptions):
    kind: Literal["convert"]
    voice: str
    uploads: Annotated[list[str], Field(min_length=1, max_length=1000)]
    format: Literal["wav", "flac", "mp3", "m4a", "ogg", "opus"] = Field(
        "wav", description="For a source without a picture"
    )

    def checked(self, workspace: Workspace) -> dict[str, Any]:
        speakers = _speakers(workspace, self.voice)
        for name in self.speaker if isinstance(self.speaker, dict) else [self.speaker]:
            if name not in speakers and (name or len(speakers) > 1):
                raise TimbrelError("Choose one of this voice's speakers.", name_choices(name or "", speakers))
        names = [workspace.existing(upload, workspace.own / "uploads").name for upload in self.uploads]
        return {**self.model_dump(), "sources": names}


class Compare(_Order):
    kind: Literal["compare"]
    voices: Annotated[list[str], Field(min_length=1, max_length=16)]
    recordings: str | None = None
    count: Annotated[int, Field(ge=1, le=1000)] = 12

    def checked(self, workspace: Workspace) -> dict[str, Any]:
        if not set.intersection(*(set(_speakers(workspace, voice)) for voice in self.voices)):
            raise TimbrelError("These voices have no speaker in common. Compare voices of the same recordings.")
        if self.recordings:
            workspace.existing(self.recordings, workspace.recordings)
        return self.model_dump()


Order = Annotated[Train | Resume | Demo | Convert | Compare, Field(discriminator="kind")]


def _training(order: _Order, run: str, words: list[str], arguments: dict[str, Any]) -> dict[str, Any]:
    """Build a training job's request from the `arguments` of `timbrel.train` and the `words` of the same command."""
    return {**order.model_dump(), "run": run, "arguments": arguments, "command": shlex.join(["timbrel", *words])}


def _speakers(workspace: Workspace, voice: str) -> list[str]:
    library = Library(workspace)
    if not (facts := library.describe(library.find(voice)))["ready"]:
        raise ConflictError(facts.get("error", f"{facts['name']} has not trained far enough to be used."))
    return list(facts["speakers"])


def _check_idle(workspace: Workspace, run: str) -> None:
    if Library(workspace).describe(workspace.place(run))["training"]:
        raise ConflictError("This voice is training already.")


def _check_stays_inside(value: object, workspace: Workspace) -> None:
    """Refuse overrides that lead out of the studio's folder. Any text in a config may be a path."""
    if isinstance(value, dict | list):
        for one in value.values() if isinstance(value, dict) else value:
            _check_stays_inside(one, workspace)
    elif isinstance(value, str):
        is_foreign = "://" in value or value.startswith("~") or PureWindowsPath(value).drive or "\0" in value
        if is_foreign or not workspace.root.joinpath(value).resolve().is_relative_to(workspace.root):
            raise TimbrelError(f"The override '{value}' names a place outside the studio's folder. Copy it in.")
