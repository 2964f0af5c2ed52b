"""Child processes that are spared their parent's signals, and never outlive it."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import parent_process, resource_tracker

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def spawned_deaf() -> Iterator[None]:
    """Processes started in the block have Ctrl-C and SIGTERM blocked, even while they still import.

    A terminal, torchrun and Slurm all signal every process of a run, but the parent must end its children itself.
    """
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # starting it would unblock both signals
    before = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def hear_signals() -> None:
    """For a child that was spawned deaf, once it has handlers of its own."""
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def leave_with_parent() -> None:
    """Else a killed command would leave its work running, and holding its locks."""

    def wait() -> None:
        if (parent := parent_process()) is not None:
            parent.join()
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
