"""An index as an entry of the cache: JSON, with the warnings that were given as it was made."""

import gc
import json
import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dataset.cache import INDEX, digest_of, entry_folder, entry_path, mark_used, write_entry
from util.errors import TimbrelError
from util.log import log

_VERSION = 1  # raise it when layouts, verdicts or splits change


class Entry:
    def __init__(self, root: Path, identity: object) -> None:
        self._path = entry_path(entry_folder(root, INDEX, _VERSION), digest_of(identity), ".json")

    def read(self) -> dict[str, Any]:
        """Empty if it is absent or damaged."""
        try:
            record = json.loads(self._path.read_bytes())
        except (OSError, ValueError):
            return {}
        return record if isinstance(record, dict) else {}

    def use(self, record: Mapping[str, Any]) -> None:
        mark_used(self._path)
        for warning in record["warnings"]:
            log.warning(warning)

    def write(self, record: Mapping[str, Any], told: Iterable[logging.LogRecord]) -> None:
        warnings = [line.getMessage() for line in told if line.levelno == logging.WARNING]
        with suppress(TimbrelError):  # a read-only cache still does for training
            write_entry(self._path, json.dumps({**record, "warnings": warnings}).encode())


@contextmanager
def building_many() -> Iterator[None]:
    """The garbage collector would walk over millions of new objects again and again, and free none."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
