"""The job queue. Each job is a folder, and a process of its own that outlives the server and waits for its turn."""

import json
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from timbrel.web.workspace import Workspace, new_id
from util.files import write_bytes

_FORMAT_VERSION = 1
_SECONDS_TO_START = 30
ENDS = ("done", "failed", "stopped")


def is_locked(path: Path) -> bool:
    try:
        with FileLock(path, blocking=False):
            return False
    except Timeout:
        return True


@dataclass(frozen=True)
class Job:
    folder: Path

    @classmethod
    def start(cls, workspace: Workspace, request: Mapping[str, Any]) -> "Job":
        job = cls(workspace.own / "jobs" / new_id())
        job.folder.mkdir(parents=True)
        write_bytes(job.folder / "request.json", json.dumps({"format_version": _FORMAT_VERSION, **request}).encode())
        # Apart from the server's terminal, whose Ctrl-C would reach it.
        apart: dict[str, Any] = {"start_new_session": True}
        if sys.platform == "win32":
            apart = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}
        # -P, so that no file in the user's folder is taken for a module.
        words = [sys.executable, "-P", "-m", "timbrel.web.worker", str(job.folder)]
        with job.log.open("wb") as log:
            process = subprocess.Popen(
                words, cwd=workspace.root, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **apart
            )
        threading.Thread(target=process.wait, daemon=True).start()
        return job

    @classmethod
    def all_in(cls, workspace: Workspace) -> list["Job"]:
        """The oldest first."""
        return [cls(path.parent) for path in sorted((workspace.own / "jobs").glob("*/request.json"))]

    @property
    def lock(self) -> Path:
        """Its process holds this while it lives."""
        return self.folder / "alive.lock"

    @property
    def log(self) -> Path:
        return self.folder / "output.log"

    @property
    def stop_file(self) -> Path:
        return self.folder / "stop"

    @cached_property
    def request(self) -> dict[str, Any]:
        return dict(json.loads((self.folder / "request.json").read_bytes()))

    def status(self) -> dict[str, Any]:
        """Its `state` is queued, running, or one of ENDS."""
        path = self.folder / "status.json"
        if not path.is_file() and time.time() - (self.folder / "request.json").stat().st_mtime < _SECONDS_TO_START:
            return {"state": "queued"}
        status = json.loads(path.read_bytes()) if path.is_file() else {"state": "queued"}
        if status["state"] in ENDS or is_locked(self.lock):
            return dict(status)
        status = json.loads(path.read_bytes()) if path.is_file() else status  # it may have ended meanwhile
        lost = {
            "state": "failed",
            "error": "It was cut off, as when the computer is switched off or runs out of memory.",
        }
        return dict(status if status["state"] in ENDS else status | lost)

    @property
    def is_active(self) -> bool:
        return self.status()["state"] not in ENDS

    def tell(self, status: Mapping[str, Any]) -> None:
        write_bytes(self.folder / "status.json", json.dumps(status).encode(), durable=False)
