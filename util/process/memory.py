"""Settings of the allocator and the garbage collector that save time."""

import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _KEPT_BYTES = -1, -3, 2**30  # the first two are from malloc.h
_ALLOCATOR_VARIABLES = {"MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_", "GLIBC_TUNABLES"}  # the user's own choice


def keep_freed_memory() -> None:
    """Have glibc keep large freed blocks. It would unmap them, and every step would fault the same pages in again."""
    if platform.libc_ver()[0] == "glibc" and not _ALLOCATOR_VARIABLES.intersection(os.environ):
        for parameter in (_M_MMAP_THRESHOLD, _M_TRIM_THRESHOLD):
            ctypes.CDLL(None).mallopt(parameter, _KEPT_BYTES)


@contextmanager
def building_many() -> Iterator[None]:
    """Pause the garbage collector, which would walk over millions of new objects again and again, and free none."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
