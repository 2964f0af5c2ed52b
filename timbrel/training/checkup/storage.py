"""What the caches take of the disk."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm


def cache_lines(dump_dir: Path) -> Iterator[str]:
    from huggingface_hub import constants

    from dataset.cache import bytes_in, cache_root

    for what, folder in (("Features", cache_root(dump_dir)), ("Hub models", Path(constants.HF_HUB_CACHE))):
        nearest = next(place for place in (folder, *folder.absolute().parents) if place.exists())
        yield f"{what}: {_size(bytes_in(folder))} in {folder}, with {_size(shutil.disk_usage(nearest).free)} free"
    yield "`timbrel cache --prune` prunes the features."


def _size(count: int) -> str:
    return tqdm.format_sizeof(count, "B") if count >= 1000 else f"{count}B"
