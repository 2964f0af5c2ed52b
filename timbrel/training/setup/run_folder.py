"""A run's folder: its layout, its identity and its lock."""

import itertools
import json
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml

from model.checkpoint import Checkpoint
from model.content.stored import FILE_NAMES as ENCODER_FILES
from model.files import frames
from model.files.checkpoints import FOLDER_NAME, find_checkpoint
from timbrel.training.config.loading import RESUME_FLAG, Config, config_of, flag
from util import metrics_log
from util.config.parsing import Budget, parse_yaml
from util.config.tree import leaves, read_config
from util.errors import TimbrelError
from util.files import folder_lock, patiently, user_path, write_bytes
from util.text import read_text

_GIVEN, _RESOLVED, _VERSIONS, _RUN_ID = "config.yaml", "config.resolved.yaml", "versions.jsonl", "run_id"
_RESET_BY = ".reset_by"
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class RunFolder:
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
    def resolved_config(self) -> Path:
        return self.path / _RESOLVED

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Create the folder and keep other runs out of it."""
        busy = f"Another run is using {self.path}. Stop it, or choose another name with -e."
        with folder_lock(self.path / ".lock", busy, "Choose another place with -l."):
            self.checkpoints.mkdir(exist_ok=True)
            yield

    def run_id(self) -> str:
        """Stamped into each checkpoint, to tell the run's own files from those that a user put beside them."""
        path = self.path / _RUN_ID
        if not path.is_file():
            write_bytes(path, uuid.uuid4().hex.encode())
        return path.read_text(encoding="utf-8").strip()

    def arguments(self) -> list[str]:
        """The flags that name this folder."""
        path = self.path if len(self.path.parts) > 2 else self.path.absolute()
        return [*flag("-l", str(path.parent.parent)), *flag("-m", path.parent.name), *flag("-e", path.name)]

    def own_config(
        self, overrides: Iterable[str] | Mapping[str, Any], data: PathLike | None, sources: PathLike | None
    ) -> Config:
        """The settings with which the run was last started, whatever has become of its config files."""
        if not any(self.checkpoints.glob("*.pth")):
            advice = (
                "Start it with its first command."
                if self.log.is_file()
                else "Give a run's folder, such as exp/vits/exp1."
            )
            raise TimbrelError(f"{self.path} holds no checkpoint to resume. {advice}")
        resolved, given = self.resolved_config, self.path / _GIVEN
        if resolved.is_file():
            written: dict[str, Any] = read_config(resolved, lambda name, folder: folder / name)
        else:
            written = Checkpoint.load(find_checkpoint(self.path), lazily=True).config
        first = given.read_bytes() if given.is_file() else yaml.safe_dump(dict(written)).encode()
        return config_of(written, resolved, first, flag(RESUME_FLAG, str(self.path)), overrides, data, sources)

    def settings_so_far(self, pretrained_model: PathLike | None, reset: bool) -> dict[str, Any]:
        """Those of the checkpoint which a run here would start from, if any. What is wrong with one is told later."""
        own = [] if reset else sorted(self.checkpoints.glob("*.pth"))
        for path in [user_path(pretrained_model)] if pretrained_model else own:
            with suppress(TimbrelError):
                return Checkpoint.load(path, lazily=True).config
        return {}

    def edited_keys(self, config: Config) -> set[str]:
        """The key paths that today's config file spells otherwise than the run's copy of it."""
        try:
            then, now = (
                leaves(parse_yaml(text, Budget()))
                for text in (read_text(self.path / _GIVEN), config.given.decode("utf-8-sig"))
            )
        except (TimbrelError, UnicodeError, yaml.YAMLError, AttributeError):
            return set()
        return {key for key in then.keys() | now.keys() if then.get(key, ...) != now.get(key, ...)}

    def validation_at(self, steps: int) -> dict[str, float] | None:
        """The metrics, if the run has finished validating this step."""
        for record in metrics_log.read_validations(self.metrics):
            if record["step"] == steps:
                return {tag.removeprefix(metrics_log.VALID): one for tag, one in record.items() if one is not None}
        return None

    def record_start(self, config: Config, versions: Mapping[str, str], steps: int, hardware: str) -> None:
        write_bytes(self.path / _GIVEN, config.given)
        resolved = yaml.safe_dump(config.settings.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
        write_bytes(self.resolved_config, resolved.encode())
        began = datetime.now().astimezone().isoformat(timespec="seconds")
        start = {"time": began, "step": steps, "arguments": config.arguments, "hardware": hardware, **versions}
        with (self.path / _VERSIONS).open("a", encoding="utf-8") as file:
            file.write(json.dumps(start) + "\n")

    def record_reset(self, attempt: Mapping[str, str]) -> None:
        """`attempt` identifies the job, if it is one that a launcher may restart."""
        if attempt:
            write_bytes(self.path / _RESET_BY, json.dumps(attempt).encode())

    def last_reset(self) -> dict[str, str]:
        path = self.path / _RESET_BY
        return json.loads(path.read_bytes()) if path.is_file() else {}

    def move_run_aside(self) -> Path | None:
        """Move the run's own files, if it has any, to a new folder beside this one. The folder must be claimed."""
        # The checkpoints go first: if this is cut short, what stays is a run that never saved.
        own = [self.checkpoints, self.tensorboard, self.metrics, self.log]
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
                f"Cannot move {error.filename} to {aside}: {error.strerror}. Choose another name with -e."
            ) from error
        return aside
