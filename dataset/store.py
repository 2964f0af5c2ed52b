"""The feature cache on disk."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from dataset.cache import cache_root
from dataset.extraction import FRONT_END_VERSION
from util.atomic import atomic_write
from util.errors import TimbrelError
from util.extractor import Extractor

_KEY_LENGTH = 32


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_KEY_LENGTH]


class FeatureStore:
    """One .npy file a feature and recording, keyed by the extractor's identity and the audio file's contents.

    Nothing can go stale under such keys, so all decoders and corpora share one store.
    """

    def __init__(self, dump_dir: Path, extractors: Mapping[str, Extractor]) -> None:
        self.root = cache_root(dump_dir)
        self._folders = {name: self.root / f"{name}-{_fingerprint(one)}" for name, one in extractors.items()}

    def missing(self, audio_hash: str) -> list[str]:
        """The features that are absent or damaged."""
        names = []
        for name in self._folders:
            try:
                self.read(audio_hash, [name])
            except (OSError, ValueError, EOFError):
                names.append(name)
        return names

    def read(self, audio_hash: str, names: Iterable[str]) -> dict[str, np.ndarray]:
        """Memory-mapped arrays: only the slices that are used come off the disk."""
        return {name: np.load(self._path(audio_hash, name), mmap_mode="r", allow_pickle=False) for name in names}

    def write(self, audio_hash: str, features: Mapping[str, np.ndarray]) -> None:
        try:
            for name, values in features.items():
                path = self._path(audio_hash, name)
                path.parent.mkdir(parents=True, exist_ok=True)
                with atomic_write(path, durable=False) as file:
                    np.save(file, np.ascontiguousarray(values), allow_pickle=False)
        except OSError as error:
            raise TimbrelError(
                f"Cannot write features to {self.root}: {error.strerror or error}. Free some space, or set dump_dir."
            ) from error

    def _path(self, audio_hash: str, name: str) -> Path:
        return self._folders[name] / audio_hash[:2] / f"{audio_hash}.npy"


def _fingerprint(extractor: Extractor) -> str:
    identity = json.dumps([FRONT_END_VERSION, extractor.identity], sort_keys=True)
    return hashlib.sha256(identity.encode()).hexdigest()[:16]
