"""Running work in a process of its own, so that its memory can be measured and its crash ends nothing else."""

import multiprocessing
import os
import pickle
import re
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from util.errors import Interrupted, Problem, TimbrelError
from util.log import activity, log_to_terminal
from util.process.signals import exit_with_parent, handling, signals_blocked, unblock_signals

T = TypeVar("T")
_CONTEXT = multiprocessing.get_context("spawn")
_SECONDS_TO_LEAVE = 10


def start(
    serve: Callable[[Connection, bytes], None], work: object, environment: Mapping[str, str] = {}
) -> tuple[BaseProcess, Connection]:
    """Start a process that calls `serve` with a connection to this one and the pickled `work`. Signals are blocked."""
    ours, theirs = _CONTEXT.Pipe()
    process = _CONTEXT.Process(target=serve, args=(theirs, pickle.dumps(work)))
    caller = multiprocessing.current_process()
    with theirs, ExitStack() as undo:
        # The child must not run the user's script again, nor import from their current folder.
        undo.callback(sys.modules.update, __main__=sys.modules["__main__"])
        sys.modules["__main__"] = ModuleType("__main__")
        for name, value in {"PYTHONSAFEPATH": "1", **environment}.items():
            undo.callback(_set_variable, name, os.environ.get(name))
            _set_variable(name, value)
        # The caller may be a pool's worker, which could have no children, or joblib's, whose start method they lack.
        undo.callback(setattr, caller, "daemon", caller.daemon)
        undo.callback(multiprocessing.set_start_method, multiprocessing.get_start_method(allow_none=True), force=True)
        caller.daemon = False
        multiprocessing.set_start_method("spawn", force=True)
        with signals_blocked():
            process.start()
    return process, ours


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        del os.environ[name]
    else:
        os.environ[name] = value


def send_result(parent: Connection, work: Callable[[], object]) -> None:
    """Do `work` in a child, and send the parent its result or its failure."""
    try:
        answer = pickle.dumps((None, work()))
    except TimbrelError as error:
        answer = pickle.dumps((error.problem, None))
    except Exception as error:
        traceback.print_exc()
        answer = pickle.dumps((Problem(f"{type(error).__name__}: {error}"), None))
    with suppress(ConnectionError):  # the parent has gone
        parent.send_bytes(answer)


def receive_result(child: Connection) -> Any:
    """Return a child's result, or raise its failure. If it has died, this raises EOFError or OSError."""
    failure, result = child.recv()
    if failure is not None:
        raise TimbrelError(**vars(failure))
    return result


def in_own_process(work: Callable[[], T]) -> T:
    """Run `work`, which must be picklable, in a new process and return its result. Any failure is a TimbrelError."""
    process, child = start(_serve, work)
    try:
        with handling([signal.SIGTERM], _interrupt), activity(None):
            return receive_result(child)
    except KeyboardInterrupt:
        with suppress(OSError):  # not terminate(), which on Windows kills a run before it can save
            child.send("stop")
        try:
            process.join()
        finally:
            process.kill()
        raise
    except (EOFError, OSError):
        process.join()
        raise TimbrelError(
            f"Its process died with status {process.exitcode}. "
            "Memory may have run out: free some, or in training lower batch_size."
        ) from None
    finally:
        child.close()
        process.join(_SECONDS_TO_LEAVE)
        process.kill()


def _interrupt(signal_number: int) -> None:
    raise Interrupted(signal_number)


def _serve(parent: Connection, work: bytes) -> None:
    def stop_on_request() -> None:
        with suppress(EOFError, OSError):
            parent.recv()
            signal.raise_signal(signal.SIGTERM)  # training saves on this, however long that takes

    try:
        unblock_signals()
        exit_with_parent()
        threading.Thread(target=stop_on_request, daemon=True).start()
        with log_to_terminal():  # which reports progress even while unpickling imports what the work needs
            send_result(parent, lambda: pickle.loads(work)())
    except KeyboardInterrupt:  # the parent knows
        sys.exit(130)


def peak_resident_bytes() -> int | None:
    """Return the most memory that this process has held, or None where the system does not say."""
    if sys.platform == "linux":  # getrusage would include the peak of the parent that started this process
        found = re.search(rb"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_bytes())
        return int(found[1]) * 1024 if found else None
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return None
