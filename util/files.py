"""Paths as users type them, atomic writes, and folder locks."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from util.errors import TimbrelError

PARTIAL_PATTERN = ".timbrel-*.partial"


@contextmanager
def atomic_write(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` only once the block has ended well.

    `durable` waits for the disk, so that the file also survives a power cut; a cache can do without.
    """
    partial = path.with_name(PARTIAL_PATTERN.replace("*", uuid.uuid4().hex))
    try:
        with partial.open("x+b") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(partial, path)
        if durable:
            _sync_folder(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def _sync_folder(folder: Path) -> None:
    """So that the new name is on the disk before an old file is removed. Windows and some mounts cannot do it."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_bytes(path: Path, data: bytes | memoryview, durable: bool = True) -> None:
    with atomic_write(path, durable) as file:
        file.write(data)


def user_path(given: str | os.PathLike[str]) -> Path:
    """With `~` expanded. Path.expanduser would raise on a file such as ~take1.wav, which names no user."""
    return Path(os.path.expanduser(given))


def absolute_path(given: str) -> str:
    """The same place from any folder. Links are not followed."""
    return os.path.abspath(user_path(given))


@contextmanager
def folder_lock(lock_file: Path, if_busy: str, if_unwritable: str) -> Iterator[None]:
    """Create the file's folder and keep other commands out of it. The system drops the lock however a process ends.

    `if_busy` is the whole error for a folder that is taken, and `if_unwritable` the advice for a failure to write.
    """
    from filelock import FileLock, Timeout  # late: `timbrel --help` imports this module

    lock = FileLock(lock_file)
    try:
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        raise TimbrelError(if_busy) from None
    except OSError as error:
        raise TimbrelError(f"Cannot write to {lock_file.parent}: {error.strerror}. {if_unwritable}") from error
    try:
        yield
    finally:
        lock.release()
