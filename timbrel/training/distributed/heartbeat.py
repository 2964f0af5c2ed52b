"""Noticing that another process has failed, died or frozen, whatever this one is doing."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import active_children

from timbrel.training.distributed.ranks import Ranks
from util.errors import Interrupted, TimbrelError
from util.log import log

_SECONDS_BETWEEN_BEATS = 0.5
_SECONDS_TO_NOTICE = 10  # for the main thread, before the process is ended without it
_SECONDS_TO_SAVE = 300
_WORKING, _DONE, _FAILED = range(3)
_LOST = (
    "Another process of this run has died, or has not answered for distributed.timeout seconds. "
    "If the system killed it for lack of memory, lower batch_size."
)


class Heartbeat:
    """A thread in each process exchanges its state with the others', over a group that has a short timeout.

    So no other wait needs a timeout, and preparing data or validating may take as long as it likes.
    """

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks
        self._state, self._own_failure = _WORKING, ""
        self._leaving = threading.Event()
        self._others_failure: str | None = None

    @contextmanager
    def beating(self) -> Iterator[None]:
        """Exchange heartbeats during the block. An error that another process's failure causes gets that message."""
        thread = threading.Thread(target=self._watch, daemon=True)
        thread.start()
        try:
            yield
        except Interrupted:
            self._leave(thread, _DONE)
            raise
        except KeyboardInterrupt:
            self._leave(thread, _FAILED, "The run was interrupted.")
            raise
        except TimbrelError as error:
            self._leave(thread, _FAILED, str(error))
            raise
        except BaseException as error:
            cause = "\n".join([f"{type(error).__name__}: {error}", *getattr(error, "__notes__", ())])
            self._leave(thread, _FAILED, f"Process {self._ranks.rank} failed. {cause}")
            if self._others_failure is not None:
                raise TimbrelError(self._others_failure) from None
            raise
        self._leave(thread, _DONE)

    def _leave(self, thread: threading.Thread, state: int, failure: str = "") -> None:
        self._own_failure, self._state = failure, state
        self._leaving.set()
        thread.join()

    def _watch(self) -> None:
        try:
            self._others_failure = self._beat()
        except RuntimeError:  # how gloo reports a closed connection, and a timeout
            self._others_failure = _LOST
        if self._others_failure is not None and not self._leaving.wait(_SECONDS_TO_NOTICE):
            self._end_process(self._others_failure)

    def _beat(self) -> str | None:
        """Exchange states until all are done or one has failed. Returns the message of another process's failure."""
        while True:
            states = self._ranks.each(self._state)
            if _FAILED in states:
                source = states.index(_FAILED)
                message = self._ranks.broadcast(self._own_failure.encode(errors="backslashreplace"), source).decode()
                return None if states[self._ranks.rank] == _FAILED else message
            if _WORKING not in states:
                return None
            self._leaving.wait(_SECONDS_BETWEEN_BEATS)

    def _end_process(self, reason: str) -> None:
        """Exit without the main thread, which is busy or waits in native code for an answer that will never come."""
        if self._ranks.saving.acquire(timeout=_SECONDS_TO_SAVE):
            self._ranks.saving.release()
        if self._leaving.wait(1):
            return
        log.error(reason, extra={"file_only": True})
        print(f"error: {reason}", file=sys.stderr, flush=True)
        for child in active_children():
            child.kill()
        os._exit(1)
