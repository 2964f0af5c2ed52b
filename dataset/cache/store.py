"""Reading and writing the features in the cache."""

import copy
import io
import math
import mmap
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

import numpy as np

from dataset.cache.folders import cache_root, entry_folder, entry_path, mark_used, write_entry
from dataset.extractors import FRONT_END_VERSION
from util.audio.features import Extractor
from util.errors import TimbrelError

_HEADER = re.compile(
    rb"\x93NUMPY\x01\x00..\{'descr': '(<[fi][248])', 'fortran_order': False, 'shape': \(([\d, ]*)\), \} *\n", re.DOTALL
)


class DamagedFeatureError(TimbrelError):
    pass


class FeatureStore:
    """A store of one .npy file per feature and recording, keyed by the extractor's identity and the audio's hash.

    Nothing can go stale under such keys, so all decoders and corpora share one store.
    """

    def __init__(self, dump_dir: Path, extractors: Mapping[str, Extractor]) -> None:
        self.root = cache_root(dump_dir)
        self._folders = {
            name: entry_folder(self.root, name, [FRONT_END_VERSION, one.identity]) for name, one in extractors.items()
        }

    @property
    def names(self) -> Collection[str]:
        """The names of the features that the store has for each recording."""
        return self._folders.keys()

    @property
    def folders(self) -> list[str]:
        return [folder.name for folder in self._folders.values()]

    def with_other(self, name: str, identity: object) -> Self:
        """Return a copy of the store in which `name` is another feature, one that no extractor makes."""
        other = copy.copy(self)
        other._folders = {**self._folders, name: entry_folder(self.root, name, [FRONT_END_VERSION, identity])}
        return other

    def missing(self, audio_hash: str) -> list[str]:
        """Return the names of the absent or damaged features, and mark the others as used for pruning's sake."""
        names = []
        for name in self._folders:
            try:
                self.read(audio_hash, [name])
            except (OSError, DamagedFeatureError):
                names.append(name)
            else:
                mark_used(self._path(audio_hash, name))
        return names

    def has_all(self, audio_hashes: Iterable[str]) -> bool:
        """Tell whether every feature of these recordings has a file. The files are not opened."""
        wanted = defaultdict(set)
        for key in audio_hashes:
            wanted[key[:2]].add(f"{key}.npy")
        try:
            places = ((folder / start, names) for folder in self._folders.values() for start, names in wanted.items())
            return all(names.issubset(os.listdir(place)) for place, names in places)
        except OSError:
            return False

    def read(self, audio_hash: str, names: Iterable[str]) -> dict[str, np.ndarray]:
        """Return memory-mapped arrays, so that only the slices that are used are read from the disk."""
        return {name: _opened(str(self._path(audio_hash, name))) for name in names}

    def write(self, audio_hash: str, features: Mapping[str, np.ndarray]) -> None:
        for name, values in features.items():
            encoded = io.BytesIO()
            np.save(encoded, np.ascontiguousarray(values), allow_pickle=False)
            write_entry(self._path(audio_hash, name), encoded.getbuffer())

    def _path(self, audio_hash: str, name: str) -> Path:
        return entry_path(self._folders[name], audio_hash, ".npy")


def _opened(path: str) -> np.ndarray:
    with suppress(ValueError, EOFError):  # the error keeps the file mapped, and Windows could not then delete it
        return map_array(path)
    with suppress(OSError):
        os.unlink(path)  # an index checks only that the file exists, and would use it again
    raise DamagedFeatureError(f"{path} was damaged.", "Run the command again, which prepares it anew.", key="retry")


def map_array(path: str) -> np.ndarray:
    """Map a .npy file read-only, several times faster than np.load. Damage raises ValueError or EOFError."""
    file = os.open(path, os.O_RDONLY)
    try:
        mapped = mmap.mmap(file, 0, access=mmap.ACCESS_READ)
    finally:
        os.close(file)
    if (header := _HEADER.match(mapped)) is None:
        return np.load(path, mmap_mode="r", allow_pickle=False)
    shape = [int(size) for size in header[2].replace(b",", b" ").split()]
    return np.frombuffer(mapped, header[1].decode(), math.prod(shape), header.end()).reshape(shape)
