"""Choosing how many processes preparation uses, and running them with a progress bar."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path

import torch

from util.errors import TimbrelError
from util.log import with_progress
from util.process.workers import Result, Task, WorkerDiedError, in_workers

_BYTES_FOR_AN_ENCODER = 2_000_000_000  # a process with torch and a base-sized encoder takes about half


def cores() -> int:
    """Count the cores that torch would use. OMP_NUM_THREADS lowers that, except under torchrun, which sets it to 1."""
    if "TORCHELASTIC_RUN_ID" in os.environ and hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return torch.get_num_threads()


def room_for_encoders() -> int:
    """Count the processes with an encoder that the cores and the machine's or container's memory allow."""
    limits = [cores() * _BYTES_FOR_AN_ENCODER]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with suppress(ValueError, OSError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return max(1, min(limits) // _BYTES_FOR_AN_ENCODER)


def in_workers_with_progress(
    works: Sequence[Callable[[Task], Result]], tasks: Sequence[Task], doing: str, file_of: Callable[[Task], object]
) -> Iterator[tuple[Task, Result]]:
    """Call `in_workers` with the cores shared out, show progress, and name the file on which a worker dies."""
    with closing(in_workers(works, tasks, threads=max(1, cores() // max(len(works), 1)))) as results:
        try:
            for _ in with_progress(tasks, doing):
                yield next(results)
        except WorkerDiedError as death:
            raise TimbrelError(
                f"A worker died (status {death.status}) on {file_of(death.task)}. What is prepared so far is kept.",
                "Run the command again. If it dies on that file again, export it anew or remove it. If memory ran "
                "out, set OMP_NUM_THREADS=1 for fewer workers.",
                key="retry",
            ) from None
