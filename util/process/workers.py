"""A pool of processes that knows which task a dead one had.

They are started as programs of their own. multiprocessing would import the user's script in each, and run it again.
"""

import os
import pickle
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, suppress
from queue import SimpleQueue
from typing import IO, Any, Generic, TypeVar, cast

from util.errors import TimbrelError
from util.process.signals import signals_blocked

Task = TypeVar("Task")
Result = TypeVar("Result")
_START = "import sys; sys.path[:] = sys.argv[1:]; from util.process.workers import serve; serve()"
# oneDNN keeps a kernel for each length of input. Few are used twice, and they pin gigabytes of freed heap.
NO_KERNEL_CACHE = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "0"}


class WorkerDiedError(Exception, Generic[Task]):
    def __init__(self, task: Task, status: int) -> None:
        super().__init__(f"A worker died with status {status}.")
        self.task, self.status = task, status


def in_workers(
    works: Sequence[Callable[[Task], Result]], tasks: Sequence[Task], threads: int = 1
) -> Generator[tuple[Task, Result], None, None]:
    """Start a process for each of `works`, hand out the tasks in order, and yield the results as they are ready.

    All must be picklable. The processes end when the iterator does, or is closed, or this process dies.
    """
    waiting, taking, answers = iter(tasks), threading.Lock(), SimpleQueue[tuple[Task, Any, Exception | None]]()

    def feed(process: subprocess.Popen[bytes], work: Callable[[Task], Result]) -> None:
        to_worker, from_worker = cast(IO[bytes], process.stdin), cast(IO[bytes], process.stdout)
        greeting = pickle.dumps(work)
        while True:
            with taking:
                if (task := next(waiting, None)) is None:
                    return
            try:
                to_worker.write(greeting + pickle.dumps(task))
                to_worker.flush()
                result, error = pickle.load(from_worker)  # which only our own child can write to
                answers.put((task, result, error))
            except (OSError, EOFError, ValueError, pickle.UnpicklingError):
                process.kill()
                answers.put((task, None, WorkerDiedError(task, process.wait())))
                return
            greeting = b""

    with ExitStack() as stack:
        for work in works[: len(tasks)]:
            pickle.dumps(work)  # here an error is seen, and in the thread it would not be
            process = _start(threads)
            feeder = threading.Thread(target=feed, args=(process, work), daemon=True)
            stack.callback(_end, process, feeder)
            feeder.start()
        for _ in tasks:
            task, result, error = answers.get()
            if error is not None:
                raise error
            yield task, result


def _start(threads: int) -> subprocess.Popen[bytes]:
    thread_limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    environment = {**NO_KERNEL_CACHE, **os.environ, **thread_limits}
    with signals_blocked():
        return subprocess.Popen(
            [sys.executable, "-c", _START, *sys.path], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
        )


def _end(process: subprocess.Popen[bytes], feeder: threading.Thread) -> None:
    process.kill()
    feeder.join()
    with suppress(OSError), process:  # which closes the pipes
        pass


def serve() -> None:
    """Answer tasks in a worker. Only this thread reads stdin: on Windows, another waiting there hangs DLL loading."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library's print must not land among the answers
    threading.Thread(target=_exit_when_orphaned, args=(os.getppid(),), daemon=True).start()
    work = pickle.load(sys.stdin.buffer)
    while True:
        try:
            task = pickle.load(sys.stdin.buffer)
        except EOFError:  # the parent has gone
            os._exit(0)
        answer: tuple[Any, Exception | None]
        try:
            answer = work(task), None
        except TimbrelError as error:
            answer = None, TimbrelError(**vars(error.problem))
        except Exception:
            answer = None, RuntimeError(f"A worker failed.\n{traceback.format_exc()}")
        answers.write(pickle.dumps(answer))
        answers.flush()


def _exit_when_orphaned(parent: int) -> None:
    """Exit once the parent has died. Windows keeps a dead parent's id, so there a worker ends after its task."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(0)
