"""Real processes, to be watched and signalled."""

import os
import socket
import subprocess
import sys
import time
import uuid
from contextlib import suppress

import psutil

from tests.helpers import CHILD_ENVIRONMENT

PATIENCE = 240  # seconds; only a broken run uses them up


def wait_until(condition, explain=lambda: ""):
    deadline = time.monotonic() + PATIENCE
    while True:
        asked = time.monotonic()
        if found := condition():
            return found
        assert time.monotonic() < deadline, explain()
        time.sleep(min(0.005 + 5 * (time.monotonic() - asked), 0.2))  # a costly condition must not take a whole core


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Running:
    """A Python process in a group of its own, as a shell starts one."""

    def __init__(self, words, cwd, environment):
        self._mark = uuid.uuid4().hex
        self._output = cwd / f"{self._mark}.out"
        own = {**CHILD_ENVIRONMENT, "TEST_MARK": self._mark, "OMP_NUM_THREADS": "1"}
        with self._output.open("wb") as output:
            self.process = subprocess.Popen(
                [sys.executable, *map(str, words)],
                cwd=cwd,
                env={**os.environ, **own, **{name: str(value) for name, value in environment.items()}},
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    @property
    def output(self):
        return self._output.read_text()

    def wait_for(self, text):
        wait_until(lambda: self.process.poll() is not None or text in self.output, lambda: self.output)
        assert text in self.output, self.output

    def family(self):
        """The live ones of it and its descendants, orphans too, oldest first."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("TEST_MARK") == self._mark and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def signal_all(self, number):
        """As Slurm does; a terminal signals the process group, which here is the same."""
        for process in self.family():
            with suppress(psutil.Error):
                process.send_signal(number)

    def finish(self):
        """Its exit status, once nothing of it is left."""
        wait_until(lambda: self.process.poll() is not None, lambda: self.output)
        wait_until(lambda: not self.family(), lambda: f"left behind: {[one.cmdline() for one in self.family()]}")
        return self.process.returncode

    def succeed(self):
        assert self.finish() == 0, self.output
        return self.output
