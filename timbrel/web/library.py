"""The runs and voice files under the studio's folder."""

import os
import threading
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from dataset.recordings import DEMO_CORPUS, printable
from model.files.checkpoints import FOLDER_NAME, find_checkpoint, read_outline
from model.files.tensors import SUFFIX, damaged
from model.live.voice import obstacle_to_live
from model.settings import ModelSettings
from model.stored import READY, READY_FILE, VOICE_FORMAT, is_voice_file, open_voice, ready_voices
from timbrel.conversion.live.stream import Stream
from timbrel.conversion.models.stored_frames import export_with_frames
from timbrel.converter import Converter
from timbrel.training.setup.run_folder import RunFolder
from timbrel.web.jobs import Job, is_training
from timbrel.web.runs import is_voice_run
from timbrel.web.workspace import ConflictError, NotFoundError, Workspace, checked_name
from util.errors import Problem, TimbrelError
from util.files import patiently
from util.seeds import derive_seed

_SKIPPED_FOLDERS = ("dump", "recordings", "node_modules")  # which may hold millions of files
_one_at_a_time = threading.Lock()  # loading a model sets torch's and the logger's global state


def _places(root: Path) -> Iterator[Path]:
    """Yield the runs and the voice files under a folder."""
    for folder, folders, files in os.walk(root):
        if "__init__.py" in files and Path(folder) != root:  # such as Timbrel's own tests, in a clone
            folders.clear()
            continue
        if FOLDER_NAME in folders and "train.log" in files and Path(folder) != root:
            folders.clear()
            yield Path(folder)
            continue
        folders[:] = sorted(
            name
            for name in folders
            if not name.startswith(".") and (name not in _SKIPPED_FOLDERS or Path(folder, name, FOLDER_NAME).is_dir())
        )
        paths = (Path(folder, name) for name in sorted(files) if name.endswith(SUFFIX) and not name.startswith("."))
        yield from (path for path in paths if path.resolve().is_relative_to(root) and is_voice_file(path))


def _is_addressable(place: Path) -> bool:
    """Whether a path is valid Unicode, as JSON and URLs need."""
    return printable(str(place)) == str(place)


def _stamped(place: Path) -> tuple[Path, int]:
    """Return a voice's file of weights and its modification time, which together key the caches."""
    path = find_checkpoint(place)
    return path, path.stat().st_mtime_ns


def _cache_key(place: Path) -> str:
    """Return the prefix of a voice's files in the cache."""
    return f"{derive_seed(str(place)):x}"


@lru_cache(maxsize=4096)
def _facts(path: Path, _stamp: int) -> dict[str, Any] | None:
    """Describe a voice from its header alone, or return None for a model that converts no speech."""
    try:
        if path.suffix == SUFFIX:
            record = VOICE_FORMAT.read(path, verifies=False).record
            config, steps, minutes = record["settings"], record["steps"], record["minutes"]
        else:
            record = read_outline(path)
            config, steps, minutes = record["config"], record["iters"], record["training"]["position"]["seconds"] / 60
        speakers = list(map(str, record["statistics"]["speakers"]))
        return _described(ModelSettings.within(config), speakers, int(steps), float(minutes))
    except (KeyError, TypeError, ValueError) as error:
        raise damaged(path) from error


def _described(settings: ModelSettings, speakers: Sequence[str], steps: int, minutes: float) -> dict[str, Any] | None:
    if not settings.trainer_class.converts:
        return None
    return {
        "speakers": speakers,
        "rate": settings.spectrum.sample_rate,
        "steps": steps,
        "minutes": minutes,
        "decoder": settings.trainer.removesuffix("Trainer"),
        "retrieval": settings.retrieval,
        "live": (obstacle := obstacle_to_live(settings)) is None,
        "why_not_live": obstacle,
    }


@cache
def _ready() -> dict[str, Any]:
    facts = _described((stored := ready_voices()).settings, stored.statistics.speakers, stored.steps, stored.minutes)
    state = {"training": False, "job": None, "ready": True}
    return {"id": READY, "name": "Ready voices", "kind": "shipped", **state, **(facts or {})}


class Library:
    """Lists, renames, deletes, exports and plays the voices of a workspace."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def find(self, voice: str) -> Path:
        place = self._workspace.existing(voice)
        if not (is_voice_run(place) if place.is_dir() else place.suffix == SUFFIX):
            raise NotFoundError(f"{voice} is no voice.")
        return place

    def source(self, voice: str) -> Path:
        """Return what `Converter` takes for a voice, which may be the shipped one. The studio runs in its folder."""
        return Path(READY) if self._is_shipped(voice) else self.find(voice)

    def listing(self, with_shipped: bool) -> list[dict[str, Any]]:
        busy, places = self._busy(), filter(_is_addressable, _places(self._workspace.root))
        found = [one for place in places if (one := self._describe(place, busy))]
        return [*found, _ready()] if with_shipped and self._is_shipped(READY) else found

    def describe(self, place: Path) -> dict[str, Any]:
        if place == Path(READY):
            return _ready()
        if (found := self._describe(place, self._busy())) is None:
            raise ConflictError(f"{place.name} is a model that converts no speech. Choose another name or voice.")
        return found

    def _describe(self, place: Path, busy: dict[str, Job]) -> dict[str, Any] | None:
        job, is_run = busy.get(voice := self._workspace.id_of(place)), place.is_dir()
        found = {"id": voice, "name": place.name if is_run else place.stem, "kind": "run" if is_run else "file"}
        state = {"training": job is not None or (is_run and is_training(place)), "job": job and job.folder.name}
        if not place.is_file() and not RunFolder(place).has_checkpoints:
            return (
                {**found, **state, "ready": False} if is_voice_run(place) or not RunFolder(place).log.exists() else None
            )
        try:
            return (facts := _facts(*_stamped(place))) and {**found, **state, **facts, "ready": True}
        except (TimbrelError, OSError) as error:
            problem = error.problem if isinstance(error, TimbrelError) else Problem(str(error))
            return {**found, **state, "ready": False, "error": self._workspace.describe(problem)}

    def _is_shipped(self, voice: str) -> bool:
        return voice == READY and not (self._workspace.root / READY).exists()

    def rename(self, voice: str, name: str) -> Path:
        place = self._idle(voice)
        target = self._workspace.place(checked_name(name) + ("" if place.is_dir() else SUFFIX), place.parent)
        if target.exists() and not target.samefile(place):
            raise ConflictError(f"There is a voice named {name} beside it already. Choose another name.")
        patiently(place.rename, target)
        self.sweep_cache()
        return target

    def discard(self, voice: str) -> str:
        key = self._workspace.discard(self._idle(voice))
        self.sweep_cache()
        return key

    def sweep_cache(self) -> None:
        """Delete all that was made of voices which are no longer in their places."""
        with _one_at_a_time:
            present = {_cache_key(place) for place in (Path(READY), *_places(self._workspace.root))}
            for path in (self._workspace.own / "cache").glob("*"):
                if path.name.partition("-")[0] not in present:
                    patiently(path.unlink)

    def exported(self, voice: str) -> Path:
        """Return a fresh export. A voice file is exported again too, since version 1 holds its training speech."""
        with _one_at_a_time:
            if not (path := self._cached(place := self.find(voice), SUFFIX)).exists():
                export_with_frames(open_voice(place), path)
        return path

    def sample(self, voice: str, speaker: str | None) -> Path:
        """Return a file with a sentence by another speaker, converted to this voice."""
        with _one_at_a_time:
            if not (path := self._cached(place := self.source(voice), f"-{derive_seed(speaker or ''):x}.wav")).exists():
                converter = Converter(place, device="cpu")
                target = speaker or converter.speakers[0]
                source = DEMO_CORPUS / ("cori" if target == "john" else "john") / "demo_001.opus"
                converter.convert(source, path, speaker=target)
        return path

    def stream(self, voice: str, rate: int, speaker: str | None, pitch: str | float) -> Stream:
        with _one_at_a_time:
            return Converter(self.source(voice), device="cpu").stream(rate, speaker=speaker, pitch=pitch)

    def _cached(self, place: Path, ending: str) -> Path:
        """Return a path in the cache for the voice's current weights, and delete what was made of earlier ones."""
        folder, own = self._workspace.own / "cache", _cache_key(place)
        stem = f"{own}-{derive_seed(*map(str, _stamped(READY_FILE if place == Path(READY) else place))):x}"
        for stale in (path for path in folder.glob(f"{own}-*") if not path.name.startswith(stem)):
            patiently(stale.unlink)
        return folder / f"{stem}{ending}"

    def _busy(self) -> dict[str, Job]:
        """Return the job that trains each run, or waits to."""
        return {
            job.request["run"]: job for job in Job.all_in(self._workspace) if "run" in job.request and job.is_active
        }

    def _idle(self, voice: str) -> Path:
        """Find a voice, and refuse it if a job or a run is using it."""
        place = self.find(voice)
        waiting = (job.request for job in Job.all_in(self._workspace) if job.is_active)
        is_needed = any(voice in (one.get("run"), one.get("voice"), *one.get("voices", ())) for one in waiting)
        if is_needed or (place.is_dir() and is_training(place)):
            raise ConflictError("This voice is in use. Wait for that to end, or stop it first.")
        return place
