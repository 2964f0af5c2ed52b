"""A run's status.json, from which other programs learn how it is doing. docs/training.md describes the file."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from dataset.prepare.extraction import EXTRACTING
from timbrel.training.progress import Limits, TrainingProgress
from util.errors import Problem, TimbrelError
from util.files import patiently, write_bytes
from util.log import current_activity, log, seconds_left_in

_HEADER = {"format": "timbrel-status", "format_version": 1}
_SECONDS_BETWEEN_WRITES = 1.0
_KEPT_ACROSS_STARTS = ("step", "minutes", "progress", "best")
NEW_STATUS: dict[str, Any] = {
    **_HEADER,
    "phase": "preparing",
    "step": 0,
    "minutes": 0.0,
    "progress": 0.0,
    **dict.fromkeys(("activity", "seconds_left", "best", "ending", "reason", "error")),
}


def read_status(path: Path) -> dict[str, Any] | None:
    """Return a run's status, or None if it has none that this version can read."""
    with suppress(OSError, ValueError):
        status = json.loads(patiently(path.read_bytes))
        if isinstance(status, dict) and _HEADER.items() <= status.items():
            return status
    return None


def position_of(progress: TrainingProgress, limits: Limits) -> dict[str, Any]:
    """Return the fields of a status that say how far a run has come."""
    return {"step": progress.steps, "minutes": progress.seconds / 60, "progress": limits.share_done(progress)}


class StatusFile:
    """The status of this process's run. A thread writes it, so that a step never waits for the disk."""

    def __init__(self, path: Path) -> None:
        earlier = read_status(path) or NEW_STATUS
        self._path, self._written = path, b""
        self._fields = NEW_STATUS | {key: earlier.get(key) for key in _KEPT_ACROSS_STARTS}
        self._cut_off_at = earlier["step"] if earlier["ending"] is None else 0
        self._seconds_to_train: float | None = None
        self._has_estimate = False  # of the time for the features, which is most of the preparation

    def begin_at(self, progress: TrainingProgress, limits: Limits) -> None:
        """Record where the run starts, and warn if a kill has lost steps."""
        if self._cut_off_at > progress.steps:
            goes_on = f"goes on from step {progress.steps}" if progress.steps else "starts again"
            log.warning(f"The run was cut off at step {self._cut_off_at}, before it had saved that. It {goes_on}.")
        if limits.max_minutes is not None and limits.max_steps is None:
            self._seconds_to_train = max(0.0, 60 * limits.max_minutes - progress.seconds)
        self.update(**position_of(progress, limits), **({} if progress.steps else {"best": None}))

    def update(self, **fields: Any) -> None:
        self._fields = self._fields | fields  # a new dictionary, since the thread may be reading the old one

    @contextmanager
    def published(self) -> Iterator[None]:
        """Keep the file current while the block runs, and then record how the block has ended."""
        has_ended = threading.Event()

        def keep_current() -> None:
            while not has_ended.wait(_SECONDS_BETWEEN_WRITES):
                self._write(current_activity())

        self._write(None)
        (thread := threading.Thread(target=keep_current, daemon=True)).start()
        try:
            yield
            self.update(ending="finished", progress=1.0)
        except Exception as error:
            problem = error.problem if isinstance(error, TimbrelError) else Problem(f"{type(error).__name__}: {error}")
            self.update(ending="failed", error=asdict(problem))
            raise
        except BaseException:
            self.update(ending="stopped")
            raise
        finally:
            has_ended.set()
            thread.join()
            self.update(phase="ended", seconds_left=None)
            self._write(None)

    def _write(self, activity: str | None) -> None:
        fields, preparing = {**self._fields, "activity": activity}, seconds_left_in(EXTRACTING)
        self._has_estimate |= preparing is not None
        if self._has_estimate and self._seconds_to_train is not None and fields["phase"] == "preparing":
            fields["seconds_left"] = round(self._seconds_to_train + (preparing or 0))
        text = json.dumps(fields, ensure_ascii=False).encode(errors="replace")
        if text != self._written:
            with suppress(OSError):  # the next save reports a full disk
                write_bytes(self._path, text, durable=False)
                self._written = text
