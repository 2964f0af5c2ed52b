"""Telling whether files have changed, from their sizes and times alone."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path


def files_under(places: Iterable[Path], but: Path) -> list[str]:
    """Without hidden ones, and without those in the folder `but`."""
    visited = {os.path.realpath(but)}

    def walk(folder: str) -> Iterator[str]:
        if (real := os.path.realpath(folder)) in visited:
            return
        visited.add(real)
        with suppress(OSError), os.scandir(folder) as entries:
            for path, is_folder in sorted((one.path, one.is_dir()) for one in entries if not one.name.startswith(".")):
                yield from walk(path) if is_folder else [path]

    return [file for place in places for file in (walk(str(place)) if place.is_dir() else [str(place)])]


def stamp_of(files: Iterable[str]) -> str:
    stamp = hashlib.sha256()
    for file in files:
        try:
            status = os.stat(file)
            stamp.update(os.fsencode(f"{file} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\0"))
        except OSError:
            stamp.update(os.fsencode(f"{file} absent\0"))
    return stamp.hexdigest()
