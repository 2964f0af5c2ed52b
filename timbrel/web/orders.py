"""The request bodies of the studio's jobs. Each is checked before its job joins the queue."""

import math
import shlex
from pathlib import PureWindowsPath
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat

from model.files.checkpoints import FOLDER_NAME
from model.files.tensors import SUFFIX
from timbrel.conversion.options import ValueOptions
from timbrel.conversion.speakers.clustering import MOST_SPEAKERS
from timbrel.conversion.speakers.diarizer import check_count
from timbrel.training.config.loading import SHIPPED_CONFIGS, flag, load_config
from timbrel.web.jobs import Job
from timbrel.web.library import Library
from timbrel.web.runs import minutes_of
from timbrel.web.workspace import ConflictError, Workspace, checked_name
from util.config.tree import parse_overrides
from util.errors import TimbrelError, name_choices
from util.text import nfc

_NO_VOICES = ("base", "base_decoder", "causal_encoder", "clone", "recognizer", "separator", "vocoder")
Minutes = Annotated[float, Field(gt=0, le=100_000)]


def recipes() -> list[str]:
    return sorted(path.stem for path in SHIPPED_CONFIGS.glob("*.yaml") if path.stem not in _NO_VOICES)


class _Order(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    def checked(self, workspace: Workspace) -> dict[str, Any]:
        """Refuse an order that cannot be carried out, and return the request that its job stores."""
        return self.model_dump()


class _NewVoice(_Order):
    recordings: str
    name: str
    consent: bool = Field(description="That the user may use this voice")

    def data(self, workspace: Workspace) -> str:
        if not self.consent:
            raise TimbrelError("Confirm that the voice is your own, or that its owner has agreed.")
        return workspace.id_of(workspace.existing(checked_name(self.recordings), workspace.recordings))


class Clone(_NewVoice):
    kind: Literal["clone"]
    keep_other_speakers: bool = False

    def checked(self, workspace: Workspace) -> dict[str, Any]:
        data, path = self.data(workspace), workspace.place(f"voices/{checked_name(self.name)}{SUFFIX}")
        if path.exists() or _is_queued(workspace, {"kind": "clone", "voice": workspace.id_of(path)}):
            raise ConflictError(f"There is a voice named {self.name} already. Choose another name.")
        return {**self.model_dump(), "voice": workspace.id_of(path), "arguments": {"data": data}}


class Train(_NewVoice):
    kind: Literal["train"]
    config: str = "voice"
    minutes: Minutes | None = None
    overrides: list[str] = []

    def checked(self, workspace: Workspace) -> dict[str, Any]:
        data = self.data(workspace)
        if self.config not in recipes():
            raise TimbrelError(f"There is no recipe '{self.config}'. {name_choices(self.config, recipes())}")
        run = workspace.id_of(workspace.place(f"exp/{self.config}/{checked_name(self.name)}"))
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
        words = ["train", "-c", self.config, "--data", data, *flag("-e", name := run.rpartition("/")[2]), *overrides]
        arguments = {"model_config": self.config, "data": data, "exp_name": name, "overrides": overrides}
        return _training(self, run, words, arguments)


class Resume(_Order):
    kind: Literal["resume"]
    run: str
    more_minutes: Minutes | None = None

    def checked(self, workspace: Workspace) -> dict[str, Any]:
        _check_idle(workspace, self.run)
        earlier = [job.request for job in Job.all_in(workspace) if job.request.get("run") == self.run]
        if not any(((run := workspace.place(self.run)) / FOLDER_NAME).glob("*.pth")):  # it has not saved yet
            if not earlier:
                raise TimbrelError("This run was stopped before it had saved anything. Start it as you first did.")
            return earlier[-1]
        longer = []
        if self.more_minutes:
            total = math.ceil(100 * (minutes_of(run) + self.more_minutes)) / 100
            longer = [f"max_minutes={total:g}", "max_steps=null", "epochs=null", "early_stopping=null"]
        words, arguments = ["train", *flag("--resume", self.run), *longer], {"resume": self.run, "overrides": longer}
        return {
            **_training(self, self.run, words, arguments),
            "recordings": (earlier and earlier[-1].get("recordings")) or None,
        }


class Demo(_Order):
    kind: Literal["demo"]

    def checked(self, workspace: Workspace) -> dict[str, Any]:
        _check_idle(workspace, run := "exp/voice/demo")
        return _training(self, run, ["demo"], {})


class Speakers(_Order):
    kind: Literal["speakers"]
    uploads: Annotated[list[str], Field(max_length=1)] = []
    recording: str | None = Field(None, description="NAME/FILE, in place of an upload")
    count: int | None = None

    def checked(self, workspace: Workspace) -> dict[str, Any]:
        check_count(self.count)
        places = [workspace.existing(one, workspace.own / "uploads") for one in self.uploads]
        places += [workspace.existing(self.recording, workspace.recordings)] if self.recording else []
        if len(places) != 1:
            raise TimbrelError("Give either one upload or a recording.")
        return {**self.model_dump(), "arguments": {"source": workspace.id_of(places[0])}}


class Person(BaseModel):
    """Someone in the source, with their turns in seconds, and the voice that they get."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    voice: str
    speaker: str | None = None
    turns: Annotated[list[tuple[NonNegativeFloat, NonNegativeFloat]], Field(min_length=1, max_length=100_000)]


class Convert(_Order, ValueOptions):
    kind: Literal["convert"]
    voice: str
    uploads: Annotated[list[str], Field(min_length=1, max_length=1000)]
    people: list[Person] = Field([], max_length=MOST_SPEAKERS, description="Convert only these, of one upload")
    format: Literal["wav", "flac", "mp3", "m4a", "ogg", "opus"] = Field(
        "wav", description="For a source without a picture"
    )

    def checked(self, workspace: Workspace) -> dict[str, Any]:
        for name in self.speaker if isinstance(self.speaker, dict) else [self.speaker]:
            _speaker_of(workspace, self.voice, name)
        names = [workspace.existing(upload, workspace.own / "uploads").name for upload in self.uploads]
        if self.people and len(names) > 1:
            raise TimbrelError("The people belong to one recording. Convert the others apart.")
        people = [
            {"voice": one.voice, "speaker": _speaker_of(workspace, one.voice, one.speaker)} for one in self.people
        ]
        turns = {"voices": [one.voice for one in self.people], "arguments": [one.turns for one in self.people]}
        return {**self.model_dump(), "sources": names, "people": people, **(turns if people else {})}


class Compare(_Order):
    kind: Literal["compare"]
    voices: Annotated[list[str], Field(min_length=1, max_length=16)]
    recordings: str | None = None
    sources: str | None = Field(None, description="Recordings of other people, to convert")
    count: Annotated[int, Field(ge=1, le=1000)] = 12

    def checked(self, workspace: Workspace) -> dict[str, Any]:
        if not set.intersection(*(set(_speakers(workspace, voice)) for voice in self.voices)):
            raise TimbrelError("These voices have no speaker in common. Compare voices of the same recordings.")
        places = [workspace.existing(one, workspace.recordings) for one in (self.recordings, self.sources) if one]
        is_target = self.sources and nfc(self.sources) in _speakers(workspace, self.voices[0])
        if is_target or len(set(places)) < len(places):
            raise TimbrelError("That would convert the person to their own voice. Choose other sources.")
        for voice in self.voices:
            Library(workspace).find(voice)
        if _is_queued(workspace, self.model_dump()):
            raise ConflictError("This comparison is under way already.")
        return self.model_dump()


Order = Annotated[Clone | Train | Resume | Demo | Speakers | Convert | Compare, Field(discriminator="kind")]


def _training(order: _Order, run: str, words: list[str], arguments: dict[str, Any]) -> dict[str, Any]:
    """Build a training job's request from the `arguments` of `timbrel.train` and the `words` of the same command."""
    return {**order.model_dump(), "run": run, "arguments": arguments, "command": shlex.join(["timbrel", *words])}


def _speakers(workspace: Workspace, voice: str) -> list[str]:
    library = Library(workspace)
    if not (facts := library.describe(library.source(voice)))["ready"]:
        raise ConflictError(facts.get("error", f"{facts['name']} has not trained far enough to be used."))
    return list(facts["speakers"])


def _speaker_of(workspace: Workspace, voice: str, name: str | None) -> str:
    if name not in (speakers := _speakers(workspace, voice)) and (name or len(speakers) > 1):
        raise TimbrelError("Choose one of this voice's speakers.", name_choices(name or "", speakers))
    return name or speakers[0]


def _is_queued(workspace: Workspace, fields: dict[str, Any]) -> bool:
    return any(fields.items() <= job.request.items() and job.is_active for job in Job.all_in(workspace))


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
