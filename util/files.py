"""Paths as users type them, atomic writes, and folder locks."""

import os
import shutil
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeVar

from util.errors import TimbrelError

PARTIAL_PATTERN = ".timbrel-*.partial"
_SECONDS_TO_LOCK = 1  # between creating a partial file and locking it
_TRIES, _SECONDS_BETWEEN_TRIES = 100, 0.05
_Result = TypeVar("_Result")


def patiently(action: Callable[..., _Result], *arguments: object) -> _Result:
    """Call `action`, and try again for five seconds while it raises PermissionError.

    Windows neither renames, replaces nor deletes a file that any program has open, be it a reader or a virus scanner.
    """
    for _ in range(_TRIES - 1):
        with suppress(PermissionError):
            return action(*arguments)
        time.sleep(_SECONDS_BETWEEN_TRIES)
    try:
        return action(*arguments)
    except PermissionError as error:
        if sys.platform == "win32":
            error.strerror = f"{error.strerror} (close any program that has it open)"
        raise


def remove_folder(folder: Path) -> None:
    """Delete a folder with all that is in it, if it exists."""
    if folder.exists():
        patiently(shutil.rmtree, folder)


@contextmanager
def atomic_write(path: Path, durable: bool = True, replace: bool = True) -> Iterator[BinaryIO]:
    """Open a file that becomes `path` only once the block has ended well.

    `durable` waits for the disk, so that the file also survives a power cut; a cache can do without.
    Without `replace`, it raises FileExistsError if `path` is there by then.
    """
    partial = path.with_name(PARTIAL_PATTERN.replace("*", uuid.uuid4().hex))
    try:
        with ExitStack() as held:
            with partial.open("x+b") as file:
                if durable and sys.platform != "win32":
                    held.callback(os.close, lock := os.dup(file.fileno()))
                    _take_lock(lock)
                yield file
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            patiently(os.replace if replace else _move_to_new, partial, path)
        if durable:
            _sync_folder(path.parent)
    finally:
        with suppress(OSError):  # which must not hide the block's own error; `clear_partial_files` will take it
            partial.unlink()


def _move_to_new(partial: Path, path: Path) -> None:
    try:
        os.link(partial, path)
    except FileExistsError:
        raise
    except OSError:  # a file system without links
        path.touch(exist_ok=False)
        patiently(os.replace, partial, path)


def clear_partial_files(folder: Path) -> None:
    """Delete the partial files of killed commands. A live writer locks its own, and Windows deletes no open file."""
    for partial in folder.glob(PARTIAL_PATTERN):
        with suppress(OSError):
            with partial.open("rb") as file:
                status = os.fstat(file.fileno())
                is_too_new = not status.st_size and time.time() - status.st_mtime < _SECONDS_TO_LOCK
                is_abandoned = not is_too_new and _take_lock(file.fileno())
            if is_abandoned:
                partial.unlink()


def _take_lock(descriptor: int) -> bool:
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True


def _sync_folder(folder: Path) -> None:
    """Flush a folder, so that a new name is on disk before an old file goes. Windows and some mounts cannot."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_bytes(path: Path, data: bytes | memoryview, durable: bool = True, replace: bool = True) -> None:
    with atomic_write(path, durable, replace) as file:
        file.write(data)


@contextmanager
def exporting(path: Path) -> Iterator[None]:
    """Create the folder of the output file that the block writes, and turn its OSError into a user's error."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        if isinstance(error, FileExistsError) and path.is_file():
            raise TimbrelError(f"{path} exists.", "Choose another -o, or add --overwrite.", key="overwrite") from error
        cause = f"Cannot write {path}: {error.strerror}."
        raise TimbrelError(cause, "Free some space, or choose another -o.", key="output") from error


def user_path(given: str | os.PathLike[str]) -> Path:
    """Expand `~` in a path. Path.expanduser would raise on a file such as ~take1.wav, which names no user."""
    return Path(os.path.expanduser(given))


def output_path(given: str | os.PathLike[str]) -> Path:
    """Expand `~`, and resolve any `..`, which after a folder that is yet to be made would hide an existing file."""
    path = user_path(given)
    return Path(os.path.realpath(path)) if ".." in path.parts and not path.exists() else path


def file_identity(path: Path) -> object:
    """Return a value that is the same for all names of a file, through links, `..` and ignored letter case."""
    real = os.path.realpath(path)
    try:
        status = os.stat(real)
    except OSError:
        return real
    return (status.st_dev, status.st_ino) if status.st_ino else real


def absolute_path(given: str) -> str:
    """Make a path absolute, with `~` expanded. Links are not followed."""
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
