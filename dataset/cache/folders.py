"""The cache as a whole: where its entries lie, how large it is, and pruning it."""

import hashlib
import json
import os
import re
import time
import uuid
import weakref
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from util.errors import TimbrelError
from util.files import PARTIAL_PATTERN, patiently, user_path, write_bytes

REPORTS, INDEX = "reports", "index"
_USERS, _LOCK = ".users", ".gate.lock"
_ENTRY_FOLDER = re.compile(r"[a-z]+-[0-9a-f]{16}")
_ENTRY = re.compile(r"[0-9a-f_]{32,}\.(npy|json)")


def cache_root(dump_dir: Path) -> Path:
    """Return the folder in `dump_dir` that is Timbrel's. The rest of `dump_dir` may be another tool's."""
    return user_path(dump_dir).absolute() / "timbrel"


def entry_folder(root: Path, kind: str, identity: object) -> Path:
    """Return the folder for one kind of entry. `identity` is all that decides an entry but its audio, as JSON."""
    return root / f"{kind}-{digest_of(identity)[:16]}"


def digest_of(identity: object) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()


def entry_path(folder: Path, audio_hash: str, suffix: str) -> Path:
    return folder / f"{audio_hash[:2]}/{audio_hash}{suffix}"


def entry_folders(root: Path) -> list[Path]:
    found = sorted(root.iterdir()) if root.is_dir() else []
    return [path for path in found if _ENTRY_FOLDER.fullmatch(path.name) and path.is_dir() and not path.is_symlink()]


def write_entry(path: Path, data: bytes | memoryview) -> None:
    """Write an entry atomically, so that neither a kill nor a second run at the same entry does harm."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_bytes(path, data, durable=False)
    except OSError as error:
        if isinstance(error, PermissionError) and path.is_file() and os.access(path.parent, os.W_OK):
            return  # another run has written it meanwhile, and Windows replaces no file that is mapped
        raise TimbrelError(
            f"Cannot write features to {path.parents[2]}: {error.strerror or error}.",
            "Free some space, or set dump_dir.",
            key="dump_dir",
        ) from error


def read_json_entry(path: Path) -> dict[str, Any]:
    """Read an entry that is a JSON object. It is empty if the file is absent or damaged."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes()))
    return {}


def mark_used(path: Path) -> None:
    with suppress(OSError):  # the cache may be another user's, and read-only
        os.utime(path)


def bytes_in(folder: Path) -> int:
    """Return the size of all files in a folder, or 0 if it does not exist. Links are not followed."""
    return sum(status.st_size for _, status in _files_in(folder))


def size_text(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def keep_while(user: object, root: Path) -> None:
    """Prevent pruning for as long as `user` lives. The system releases the lock however the process ends."""
    with suppress(OSError, NotImplementedError):  # whoever cannot write or lock here cannot prune either
        (root / _USERS).mkdir(parents=True, exist_ok=True)
        claim = FileLock(root / _USERS / f"{uuid.uuid4().hex}.lock", thread_local=False)
        with FileLock(root / _LOCK):
            claim.acquire()
        weakref.finalize(user, _release, claim)


def prune(root: Path, days: float) -> int:
    """Remove entries that have gone unused for `days`, and partial files. Return the number of bytes freed."""
    if not (folders := entry_folders(root)):
        return 0
    oldest, freed = time.time() - days * 86400, 0
    try:
        with FileLock(root / _LOCK):
            _check_unused(root, "Prune it")
            indexed = _indexed_since(oldest, folders)
            for folder in folders:
                for path, status in _files_in(folder):
                    is_used = status.st_mtime > oldest or path.stem in indexed.get(folder.name, ())
                    if path.match(PARTIAL_PATTERN) or (_ENTRY.fullmatch(path.name) and not is_used):
                        path.unlink()
                        freed += status.st_size
                for emptied in (*folder.iterdir(), folder):
                    with suppress(OSError):
                        emptied.rmdir()
    except OSError as error:
        raise TimbrelError(f"Cannot prune {error.filename or root}: {error.strerror}. Check who owns it.") from error
    return freed


def forget(root: Path, audio_hashes: Collection[str]) -> None:
    """Remove the entries of these files and of their parts. While a run is using the cache, that is refused."""
    places = [(folder / key[:2], key) for folder in entry_folders(root) for key in audio_hashes]
    if entries := {path for folder, key in places for path in folder.glob(f"{key}*")}:
        with FileLock(root / _LOCK):
            _check_unused(root, "Delete these recordings")
            for path in entries:
                patiently(path.unlink)


def _indexed_since(oldest: float, folders: Iterable[Path]) -> dict[str, set[str]]:
    """Return by folder the keys in recently used indexes. A run marks only its index as used, not each feature."""
    indexed = defaultdict(set)
    for folder in folders:
        for path, status in _files_in(folder) if folder.name.startswith(f"{INDEX}-") else ():
            record = read_json_entry(path) if status.st_mtime > oldest else {}
            for name in record.get("folders", ()):
                indexed[name].update(record["keys"])
    return indexed


def _check_unused(root: Path, retry: str) -> None:
    for path in (root / _USERS).glob("*.lock"):
        claim = FileLock(path)
        try:
            claim.acquire(blocking=False)
        except Timeout:
            raise TimbrelError(f"A run is using {root}. {retry} when that has ended.") from None
        _release(claim)


def _release(claim: FileLock) -> None:
    claim.release()
    with suppress(OSError):
        os.unlink(claim.lock_file)


def _files_in(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    for place, _, names in os.walk(folder):
        for path in (Path(place, name) for name in names):
            try:
                status = path.lstat()
            except OSError:  # a writer has renamed it meanwhile
                continue
            yield path, status
