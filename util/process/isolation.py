"""Running work in a process of its own, so that its memory can be measured and its crash ends nothing else."""

import pickle
import re
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import get_context
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from util.errors import Interrupted, Problem, TimbrelError
from util.log import activity, log_to_terminal
from util.process.signals import exit_with_parent, handling

T = TypeVar("T")
_CONTEXT = get_context("spawn")
_SECONDS_TO_LEAVE = 10


def in_own_process(work: Callable[[], T]) -> T:
    """Run `work`, which must be picklable, in a new process and return its result. Any failure is a TimbrelError."""
    answers, sender = _CONTEXT.Pipe(duplex=False)
    stop_requests, stop = _CONTEXT.Pipe(duplex=False)
    # As bytes, so that the child can already report progress while it imports what the work needs.
    process = _CONTEXT.Process(target=_serve, args=(pickle.dumps(work), sender, stop_requests))
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:  # the child would else import the user's script, and so run it again
        process.start()
    finally:
        sys.modules["__main__"] = main
    sender.close()
    stop_requests.close()
    try:
        with handling([signal.SIGTERM], _interrupt), activity(None):
            failure, result = answers.recv()
    except KeyboardInterrupt:
        with suppress(OSError):  # not terminate(), which on Windows kills a run before it can save
            stop.send(None)
        try:
            process.join()
        finally:
            process.kill()
        raise
    except EOFError:
        process.join()
        raise TimbrelError(
            f"Its process died with status {process.exitcode}. "
            "Memory may have run out: free some, or in training lower batch_size."
        ) from None
    finally:
        answers.close()
        process.join(_SECONDS_TO_LEAVE)
        process.kill()
        stop.close()
    if failure is not None:
        raise TimbrelError(**vars(failure))
    return result


def peak_resident_bytes() -> int | None:
    """Return the most memory that this process has held, or None where the system does not say."""
    if sys.platform == "linux":  # getrusage would include the peak of the parent that started this process
        found = re.search(rb"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_bytes())
        return int(found[1]) * 1024 if found else None
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return None


def _interrupt(signal_number: int) -> None:
    raise Interrupted(signal_number)


def _serve(work: bytes, sender: Connection, stop_requests: Connection) -> None:
    def stop_on_request() -> None:
        with suppress(EOFError, OSError):
            stop_requests.recv()
            signal.raise_signal(signal.SIGTERM)  # training saves on this, however long that takes

    exit_with_parent()
    threading.Thread(target=stop_on_request, daemon=True).start()
    try:
        with log_to_terminal():
            sender.send((None, pickle.loads(work)()))
    except TimbrelError as error:
        sender.send((error.problem, None))
    except KeyboardInterrupt:  # the parent knows
        sys.exit(130)
    except Exception as error:
        traceback.print_exc()
        sender.send((Problem(f"{type(error).__name__}: {error}"), None))
