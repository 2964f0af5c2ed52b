"""A job's process: python -m timbrel.web.worker FOLDER. It imports the workflows only once its turn has come."""

import _thread
import errno
import logging
import math
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from timbrel.web.jobs import Job, is_training
from timbrel.web.workspace import Workspace
from util.errors import Problem, TimbrelError
from util.log import current_activity, log, log_to_terminal

_POLL_SECONDS, _SECONDS_TO_STOP = 0.3, 5
_MOST_NOTES, _LEAST_PROGRESS = 30, 0.03


class Status(logging.Handler):
    """A job's status, which the page shows. As a log handler, it turns warnings into the job's notes."""

    def __init__(self, job: Job, workspace: Workspace) -> None:
        super().__init__(logging.INFO)
        self._job, self._workspace = job, workspace
        self.fields: dict[str, Any] = {"state": "queued", "notes": []}
        self._writing = threading.RLock()
        self._first: tuple[float, float] | None = None  # the time and share of the first progress

    def keep_current(self) -> None:
        """Publish what the work is doing, such as a download, and the time left at its pace so far."""
        doing, share, now = current_activity(), self.fields.get("progress", 0.0), time.monotonic()
        self._first = self._first or ((now, share) if share else None)
        left = None
        if self._first and share > self._first[1] + _LEAST_PROGRESS:
            left = round((now - self._first[0]) / (share - self._first[1]) * (1 - share))
        news = {"activity": doing and self._workspace.describe(Problem(doing)), "seconds_left": left}
        with self._writing:
            if self.fields["state"] == "running" and not news.items() <= self.fields.items():
                self.set(**news)

    def set(self, **fields: Any) -> None:
        with self._writing, suppress(OSError):  # the work itself will tell of a full disk
            self.fields |= fields
            self._job.write_status(self.fields)

    def emit(self, record: logging.LogRecord) -> None:
        is_note = record.levelno == logging.WARNING or getattr(record.msg, "key", "") == "only"
        if is_note and len(self.fields["notes"]) < _MOST_NOTES:
            problem = record.msg if isinstance(record.msg, Problem) else Problem(record.getMessage())
            self.set(notes=[*self.fields["notes"], self._workspace.describe(problem)])


def main(folder: Path) -> None:
    """Do the job in this folder, delete its uploads, and record how it has ended."""
    job, workspace = Job(folder), Workspace(folder.parents[2])
    status = Status(job, workspace)
    with FileLock(job.lock):
        try:
            _work(job, workspace, status)
            ending = {"state": "done"}
        except KeyboardInterrupt:
            ending = {"state": "stopped"}
        except Exception as error:  # it is worded while the uploads that it may name are still there
            ending = {"state": "failed", "error": workspace.describe(_problem_of(error))}
            with suppress(OSError):  # the disk may be full
                traceback.print_exc()
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # nothing is left to stop
        job.reserve.unlink()
        Job.sweep_uploads(workspace, ending=job)
        status.set(**ending, activity=None, seconds_left=None)


def _work(job: Job, workspace: Workspace, status: Status) -> None:
    """Wait for the earlier jobs and for any run that a terminal is training, and then do the job's task."""
    status.set()
    threading.Thread(target=_watch, args=[job, status], daemon=True).start()
    for earlier in (one for one in Job.all_in(workspace) if one.folder.name < job.folder.name):
        with suppress(FileNotFoundError):  # it has been deleted
            while earlier.is_active:
                time.sleep(_POLL_SECONDS)
    while any(map(is_training, workspace.root.glob("exp/*/*"))):
        time.sleep(_POLL_SECONDS)
    status.set(state="running")
    from timbrel.web.tasks import TASKS

    with log_to_terminal():
        log.addHandler(status)
        TASKS[job.request["kind"]](job, workspace, status.set)


def _problem_of(error: Exception) -> Problem:
    if isinstance(error, TimbrelError):
        return error.problem
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Problem("The disk is full.", "Make room, and try again.")
    return Problem(f"Timbrel has failed: {error!r}")


def _watch(job: Job, status: Status) -> None:
    """Keep the status current, and interrupt the job once its stop file appears, unless it will stop by itself."""
    asked_at = -math.inf
    while True:
        time.sleep(_POLL_SECONDS)
        status.keep_current()
        is_due = time.monotonic() - asked_at > _SECONDS_TO_STOP  # some libraries swallow an interrupt as they load
        if is_due and job.stop_file.exists() and not status.fields.get("stops_itself"):
            asked_at = time.monotonic()
            if sys.platform == "win32":  # which cannot send Ctrl-C to a single process
                _thread.interrupt_main()
            else:  # which also ends a wait
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # which a server started in the background ignores
    main(Path(sys.argv[1]))
