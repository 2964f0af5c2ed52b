"""Running work in a process of its own, so that its memory can be measured and its crash ends nothing else."""

import re
import signal
import sys
import traceback
from collections.abc import Callable
from multiprocessing import get_context
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

from util.errors import Interrupted, TimbrelError
from util.log import log_to_terminal
from util.process.signals import exit_with_parent, handling

T = TypeVar("T")
_CONTEXT = get_context("spawn")
_SECONDS_TO_LEAVE = 10


def in_own_process(work: Callable[[], T]) -> T:
    """The result of `work`, which must be picklable. However it fails, the caller gets a TimbrelError."""
    answers, sender = _CONTEXT.Pipe(duplex=False)
    process = _CONTEXT.Process(target=_serve, args=(work, sender))
    process.start()
    sender.close()
    try:
        with handling([signal.SIGTERM], _interrupt):
            failure, result = answers.recv()
    except KeyboardInterrupt:
        process.terminate()  # training saves on this, however long that takes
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
    if failure is not None:
        raise TimbrelError(failure)
    return result


def peak_resident_bytes() -> int | None:
    """The most memory that this process has held; None where the system does not say."""
    if sys.platform == "linux":  # getrusage would include the peak of the parent that started this process
        found = re.search(rb"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_bytes())
        return int(found[1]) * 1024 if found else None
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return None


def _interrupt(signal_number: int) -> None:
    raise Interrupted(signal_number)


def _serve(work: Callable[[], Any], sender: Connection) -> None:
    exit_with_parent()
    try:
        with log_to_terminal():
            sender.send((None, work()))
    except TimbrelError as error:
        sender.send((str(error), None))
    except KeyboardInterrupt:  # the parent knows
        sys.exit(130)
    except Exception as error:
        traceback.print_exc()
        sender.send((f"{type(error).__name__}: {error}", None))
