"""Files that are either whole or absent."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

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
