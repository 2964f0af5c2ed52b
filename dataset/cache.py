"""The size of the feature cache, and pruning it."""

import os
from contextlib import suppress
from pathlib import Path


def cache_root(dump_dir: Path) -> Path:
    """All that Timbrel keeps in `dump_dir`. The rest may be another tool's."""
    return dump_dir.expanduser().absolute() / "timbrel"


def bytes_in(folder: Path) -> int:
    """0 for a folder that does not exist. Links are not followed."""
    total = 0
    for place, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += os.lstat(os.path.join(place, name)).st_size
    return total
