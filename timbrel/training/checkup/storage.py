"""What the caches take of the disk."""

import shutil
from collections.abc import Iterator
from pathlib import Path


def cache_lines(dump_dir: Path) -> Iterator[str]:
    from huggingface_hub import constants

    from dataset.cache import bytes_in, cache_root, size_text

    for what, folder in (("Features", cache_root(dump_dir)), ("Hub models", Path(constants.HF_HUB_CACHE))):
        nearest = next(place for place in (folder, *folder.absolute().parents) if place.exists())
        used, free = size_text(bytes_in(folder)), size_text(shutil.disk_usage(nearest).free)
        yield f"{what}: {used} in {folder}, with {free} free"
    yield "`timbrel cache --prune` prunes the features."
