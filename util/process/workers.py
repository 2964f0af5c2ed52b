"""A pool of processes that work on files. Unlike the standard library's pools, it knows on which one a worker died."""

import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import islice
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import TypeVar, cast

from util.errors import TimbrelError
from util.log import with_progress
from util.process.isolation import receive_result, send_result, start
from util.process.signals import exit_with_parent

Task = TypeVar("Task")
Result = TypeVar("Result")
# oneDNN keeps a kernel for each length of input. Few are used twice, and they pin gigabytes of freed heap.
NO_KERNEL_CACHE = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "0"}


def cores() -> int:
    """Count the cores that torch would use. OMP_NUM_THREADS lowers that, except under torchrun, which sets it to 1."""
    import torch  # late: the workers that scan recordings do without it

    if "TORCHELASTIC_RUN_ID" in os.environ and hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return torch.get_num_threads()


def in_workers(
    works: Sequence[Callable[[Task], Result]], tasks: Sequence[Task], doing: str, file_of: Callable[[Task], object]
) -> Iterator[tuple[Task, Result]]:
    """Start a process for each of `works`, hand out the tasks in order, and yield the results as they are ready.

    Works and tasks must be picklable. The processes share the cores, and end with the iterator or this process.
    """
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(max(1, cores() // max(len(works), 1))))
    waiting, processes, running = iter(tasks), dict[Connection, BaseProcess](), dict[Connection, Task]()

    def hand_out(worker: Connection) -> None:
        for task in islice(waiting, 1):
            running[worker] = task
            with suppress(OSError):  # its death is reported when its result is due
                worker.send(task)

    with ExitStack() as ending:
        for work in works[: len(tasks)]:
            process, worker = start(_serve, work, {**NO_KERNEL_CACHE, **os.environ, **threads})
            processes[ending.enter_context(worker)] = process
            ending.callback(process.join)
            ending.callback(process.kill)
            hand_out(worker)
        for _ in with_progress(tasks, doing):
            worker = cast(Connection, wait(running)[0])
            task = running.pop(worker)
            try:
                result = receive_result(worker)
            except (EOFError, OSError):
                processes[worker].join()
                raise TimbrelError(
                    f"A worker died (status {processes[worker].exitcode}) on {file_of(task)}. "
                    "What is prepared so far is kept.",
                    "Run the command again. If it dies on that file again, export it anew or remove it. If memory ran "
                    "out, set OMP_NUM_THREADS=1 for fewer workers.",
                    key="retry",
                ) from None
            hand_out(worker)
            yield task, result


def _serve(parent: Connection, pickled_work: bytes) -> None:
    exit_with_parent()
    work = pickle.loads(pickled_work)
    with suppress(EOFError, ConnectionError):  # the parent has gone
        while True:
            send_result(parent, partial(work, parent.recv()))
