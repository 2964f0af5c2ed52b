"""The job queue. Each job is a folder, and a process of its own that outlives the server and waits for its turn."""

import json
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from timbrel.web.workspace import Workspace, new_id
from util.files import patiently, remove_folder, write_bytes

_FORMAT_VERSION = 1
_SECONDS_TO_START, _UPLOAD_SECONDS = 30, 86400
_SILENT_SECONDS = 60  # a run that lives writes to its log far more often
_CUT_OFF = "It was cut off, as when the computer is switched off or runs out of memory."
_probing = threading.Lock()  # or two threads would take each other for the holder
ENDS = ("done", "failed", "stopped")


def _is_locked(path: Path) -> bool:
    try:
        with _probing, FileLock(path, blocking=False):
            return False
    except Timeout:
        return True


def is_training(run: Path) -> bool:
    """Whether a process holds the run's lock. It spells out RunFolder's paths, whose import would bring torch."""
    # Trying the lock takes it for an instant, which must not turn away a run that is just starting.
    log = run / "train.log"
    return log.is_file() and time.time() - log.stat().st_mtime < _SILENT_SECONDS and _is_locked(run / ".lock")


@dataclass(frozen=True)
class Job:
    """A job's folder, which holds its request, its status, its log and its results."""

    folder: Path

    @classmethod
    def start(cls, workspace: Workspace, request: Mapping[str, Any]) -> "Job":
        job = cls(workspace.own / "jobs" / new_id())
        job.folder.mkdir(parents=True)
        job.reserve.write_bytes(bytes(65536))
        job.log.touch()
        write_bytes(job.folder / "request.json", json.dumps({"format_version": _FORMAT_VERSION, **request}).encode())
        # The process is detached from the server's terminal, whose Ctrl-C would reach it.
        detached: dict[str, Any] = {"start_new_session": True}
        if sys.platform == "win32":
            detached = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
        # -P, so that no file in the user's folder is taken for a module.
        words = [sys.executable, "-P", "-m", "timbrel.web.worker", str(job.folder)]
        with job.log.open("wb") as log:
            process = subprocess.Popen(
                words, cwd=workspace.root, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **detached
            )
        threading.Thread(target=process.wait, daemon=True).start()
        return job

    @classmethod
    def all_in(cls, workspace: Workspace) -> list["Job"]:
        """List the jobs, oldest first."""
        return [cls(path.parent) for path in sorted((workspace.own / "jobs").glob("*/request.json"))]

    @classmethod
    def sweep_uploads(cls, workspace: Workspace, ending: "Job | None" = None) -> None:
        """Delete the uploads of jobs that have ended or are `ending`, and those a day old, unless a job needs them."""
        needed, done_with = set[str](), set[str]()
        for job in cls.all_in(workspace):
            with suppress(FileNotFoundError):  # it has been deleted
                uploads = (one.partition("/")[0] for one in job.request.get("uploads", ()))
                (needed if job != ending and job.is_active else done_with).update(uploads)
        for folder in (workspace.own / "uploads").glob("*"):
            with suppress(OSError):  # another process has come first, or the next sweep will
                is_old = time.time() - folder.stat().st_mtime > _UPLOAD_SECONDS
                if folder.name not in needed and (folder.name in done_with or is_old):
                    remove_folder(folder)

    @property
    def lock(self) -> Path:
        """The lock that the job's process holds while it lives."""
        return self.folder / "alive.lock"

    @property
    def log(self) -> Path:
        return self.folder / "output.log"

    @property
    def reserve(self) -> Path:
        """A file that reserves room for the last status, in case the work fills the disk."""
        return self.folder / "reserve"

    @property
    def stop_file(self) -> Path:
        return self.folder / "stop"

    @cached_property
    def request(self) -> dict[str, Any]:
        return dict(json.loads((self.folder / "request.json").read_bytes()))

    def status(self) -> dict[str, Any]:
        """Return the status, whose `state` is queued, running or one of ENDS. A dead process counts as failed."""
        if (status := self._read_status()) is None and time.time() - self.log.stat().st_mtime < _SECONDS_TO_START:
            return {"state": "queued"}
        if (status and status["state"] in ENDS) or _is_locked(self.lock):
            return status or {"state": "queued"}
        if (status := self._read_status() or {}).get("state") not in ENDS:  # it may have ended meanwhile
            status |= {"state": "failed", "error": _CUT_OFF}
            with suppress(OSError):
                self.write_status(status)
        return status

    def _read_status(self) -> dict[str, Any] | None:
        try:
            return dict(json.loads(patiently((self.folder / "status.json").read_bytes)))
        except (FileNotFoundError, ValueError):  # a power cut may leave it empty
            return None

    @property
    def is_active(self) -> bool:
        return self.status()["state"] not in ENDS

    def write_status(self, status: Mapping[str, Any]) -> None:
        write_bytes(self.folder / "status.json", json.dumps(status).encode(), durable=False)
