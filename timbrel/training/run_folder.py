"""A run's folder: its layout, its identity and its lock."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml
from filelock import FileLock, Timeout

from model.checkpoint import FOLDER_NAME
from timbrel.training.config import Config
from util.atomic import write_bytes
from util.errors import TimbrelError


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def named(cls, log_dir: str | os.PathLike[str], model_name: str, exp_name: str | None) -> "RunFolder":
        return cls(Path(log_dir).expanduser() / model_name / (exp_name or "default"))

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
        return self.path / "metrics.jsonl"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Create the folder and keep other runs out of it. The system drops the lock however the process ends."""
        lock = FileLock(self.path / ".lock")
        try:
            self.checkpoints.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=False)
        except Timeout:
            raise TimbrelError(f"Another run is using {self.path}. Stop it, or choose another name with -e.") from None
        except OSError as error:
            raise TimbrelError(
                f"Cannot write to {self.path}: {error.strerror}. Choose another place with -l."
            ) from error
        try:
            yield
        finally:
            lock.release()

    def run_id(self) -> str:
        """Stamped into each checkpoint, to tell the run's own files from those that a user put beside them."""
        path = self.path / "run_id"
        if not path.is_file():
            write_bytes(path, uuid.uuid4().hex.encode())
        return path.read_text(encoding="utf-8").strip()

    def ends_with_validation(self, steps: int) -> bool:
        """Whether the last thing that the run did was to finish validating this step."""
        try:
            record = json.loads(self.metrics.read_bytes().splitlines()[-1])
            return record["step"] == steps and "valid/loss" in record
        except (OSError, IndexError, ValueError, KeyError, TypeError):
            return False

    def record_config(self, config: Config) -> None:
        write_bytes(self.path / "config.yaml", config.given)
        resolved = yaml.safe_dump(config.settings.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
        write_bytes(self.path / "config.resolved.yaml", resolved.encode())
