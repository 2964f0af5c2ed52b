"""A run's folder: its layout, its identity and its lock."""

import itertools
import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml

from model.content.stored import FILE_NAMES as ENCODER_FILES
from model.files import frames
from model.files.checkpoints import FOLDER_NAME
from timbrel.training.config.loading import Config, flag
from util import metrics_log
from util.errors import TimbrelError
from util.files import folder_lock, patiently, remove_folder, user_path, write_bytes

_GIVEN, _RESOLVED, _VERSIONS, _RUN_ID = "config.yaml", "config.resolved.yaml", "versions.jsonl", "run_id"
_RESET_BY = ".reset_by"
# By name, what a run keeps of each validation's first preview besides TensorBoard's copy.
PREVIEW_FILES = {"spectrograms": ".png", "reconstructed": ".wav", "converted": ".wav"}
MOST_PREVIEW_STEPS = 50
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class RunFolder:
    """The files of one run. docs/training.md lists them."""

    path: Path

    @classmethod
    def named(cls, log_dir: PathLike, model_name: str, exp_name: str | None) -> "RunFolder":
        return cls(user_path(log_dir) / model_name / (exp_name or "default"))

    @property
    def checkpoints(self) -> Path:
        return self.path / FOLDER_NAME

    @property
    def tensorboard(self) -> Path:
        return self.path / "tb"

    @property
    def log(self) -> Path:
        return self.path / "train.log"

    @property
    def metrics(self) -> Path:
        return self.path / metrics_log.FILE_NAME

    @property
    def status(self) -> Path:
        return self.path / "status.json"

    @property
    def previews(self) -> Path:
        return self.path / "previews"

    def preview(self, step: int, name: str) -> Path:
        return self.previews / str(step) / f"{name}{PREVIEW_FILES[name]}"

    def new_preview(self, tag: str, step: int) -> Path | None:
        """Make room for the preview with this TensorBoard tag, and return its path. Most tags get no file."""
        item, _, name = tag.partition("/")
        if item != "preview_1" or name not in PREVIEW_FILES:
            return None
        steps = [one for one in self.preview_steps() if one != step]
        if len(steps) >= MOST_PREVIEW_STEPS:  # thin them where they lie closest, so that they still span the run
            place = min(range(1, len(steps) - 1), key=lambda index: steps[index + 1] - steps[index - 1])
            remove_folder(self.previews / str(steps[place]))
        (path := self.preview(step, name)).parent.mkdir(parents=True, exist_ok=True)
        return path

    def preview_steps(self) -> list[int]:
        return sorted(int(path.name) for path in self.previews.glob("*") if path.name.isdecimal())

    @property
    def config(self) -> Path:
        return self.path / _GIVEN

    @property
    def resolved_config(self) -> Path:
        return self.path / _RESOLVED

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Create the folder and keep other runs out of it."""
        busy = f"Another run is using {self.path}. Stop it, or give this run another name."
        with folder_lock(self.path / ".lock", busy, "Keep the runs in another folder."):
            self.checkpoints.mkdir(exist_ok=True)
            yield

    @property
    def has_checkpoints(self) -> bool:
        return any(self.checkpoints.glob("*.pth"))

    @property
    def has_run_id(self) -> bool:
        return (self.path / _RUN_ID).is_file()

    def run_id(self) -> str:
        """Return the id that tells the run's own checkpoints from others beside them, creating it if need be."""
        if not self.has_run_id:
            write_bytes(self.path / _RUN_ID, uuid.uuid4().hex.encode())
        return (self.path / _RUN_ID).read_text(encoding="utf-8").strip()

    def arguments(self) -> list[str]:
        """Return the flags that name this folder."""
        path = self.path if len(self.path.parts) > 2 else self.path.absolute()
        return [*flag("-l", str(path.parent.parent)), *flag("-m", path.parent.name), *flag("-e", path.name)]

    def validation_at(self, steps: int) -> dict[str, float] | None:
        """Return the validation metrics of this step, if the run has recorded them."""
        for record in metrics_log.read_validations(self.metrics):
            if record["step"] == steps:
                return {tag.removeprefix(metrics_log.VALID): one for tag, one in record.items() if one is not None}
        return None

    def record_start(self, config: Config, steps: int, facts: Mapping[str, object]) -> None:
        """Write the configs of this start, and add its arguments and other `facts` to versions.jsonl."""
        write_bytes(self.config, config.given)
        resolved = yaml.safe_dump(config.settings.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
        write_bytes(self.resolved_config, resolved.encode())
        began = datetime.now().astimezone().isoformat(timespec="seconds")
        start = {"time": began, "step": steps, "arguments": config.arguments, **facts}
        with (self.path / _VERSIONS).open("a", encoding="utf-8") as file:
            file.write(json.dumps(start) + "\n")

    def starts(self) -> list[dict[str, Any]]:
        """Return what `record_start` has written, oldest first."""
        return [json.loads(line) for line in (self.path / _VERSIONS).read_bytes().splitlines()]

    def record_reset(self, attempt: Mapping[str, str]) -> None:
        """Remember which attempt of a launcher's job has reset the run, so that its restart does not reset it again."""
        if attempt:
            write_bytes(self.path / _RESET_BY, json.dumps(attempt).encode())

    def last_reset(self) -> dict[str, str]:
        path = self.path / _RESET_BY
        return json.loads(path.read_bytes()) if path.is_file() else {}

    def move_run_aside(self) -> Path | None:
        """Move the run's own files, if it has any, to a new folder beside this one. The folder must be claimed."""
        # The checkpoints go first: if this is cut short, what stays is a run that never saved.
        own = [self.checkpoints, self.tensorboard, self.previews, self.metrics, self.log, self.status]
        own += [self.path / name for name in (_RUN_ID, _GIVEN, _RESOLVED, _VERSIONS, frames.FILE_NAME)]
        own += self.path.glob(ENCODER_FILES)
        if not any(path.exists() for path in own[1:]) and not any(self.checkpoints.iterdir()):
            return None
        here = Path(os.path.abspath(self.path))
        aside = next(path for n in itertools.count(1) if not (path := here.with_name(f"{here.name}.old_{n}")).exists())
        try:
            aside.mkdir()
            for path in filter(Path.exists, own):
                patiently(path.rename, aside / path.name)
            self.checkpoints.mkdir()
        except OSError as error:
            raise TimbrelError(
                f"Cannot move {error.filename} to {aside}: {error.strerror}.",
                "Choose another name with -e.",
                key="exp_name",
            ) from error
        return aside
