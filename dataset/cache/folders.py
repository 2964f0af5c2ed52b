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

from filelock import FileLock, Timeout

from util.errors import TimbrelError
from util.files import PARTIAL_PATTERN, patiently, user_path, write_bytes

REPORTS, INDEX = "reports", "index"
_USERS, _GATE = ".users", ".gate.lock"
_ENTRY_FOLDER = re.compile(r"[a-z]+-[0-9a-f]{16}")
_ENTRY = re.compile(r"[0-9a-f_]{32,}\.(npy|json)")


def cache_root(dump_dir: Path) -> Path:
    """All that Timbrel keeps in `dump_dir`. The rest may be another tool's."""
    return user_path(dump_dir).absolute() / "timbrel"


def entry_folder(root: Path, kind: str, identity: object) -> Path:
    """`identity` is all that decides an entry besides its audio, as JSON values."""
    return root / f"{kind}-{digest_of(identity)[:16]}"


def digest_of(identity: object) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()


def entry_path(folder: Path, audio_hash: str, suffix: str) -> Path:
    return Path(entry_name(folder, audio_hash, suffix))


def entry_name(folder: Path, audio_hash: str, suffix: str) -> str:
    """For where building a Path would take too long."""
    return f"{folder}{os.sep}{audio_hash[:2]}{os.sep}{audio_hash}{suffix}"


def entry_folders(root: Path) -> list[Path]:
    found = sorted(root.iterdir()) if root.is_dir() else []
    return [path for path in found if _ENTRY_FOLDER.fullmatch(path.name) and path.is_dir() and not path.is_symlink()]


def write_entry(path: Path, data: bytes | memoryview) -> None:
    """Whole or not at all, so neither a kill nor a second run at the same entry does harm."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_bytes(path, data, durable=False)
    except OSError as error:
        if isinstance(error, PermissionError) and path.is_file() and os.access(path.parent, os.W_OK):
            return  # another run has written it meanwhile, and Windows replaces no file that is mapped
        raise TimbrelError(
            f"Cannot write features to {path.parents[2]}: {error.strerror or error}. Free some space, or set dump_dir."
        ) from error


def mark_used(path: Path) -> None:
    with suppress(OSError):  # the cache may be another user's, and read-only
        os.utime(path)


def bytes_in(folder: Path) -> int:
    """0 for a folder that does not exist. Links are not followed."""
    return sum(status.st_size for _, status in _files_in(folder))


def size_text(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def keep_while(user: object, root: Path) -> None:
    """Nothing is pruned while `user` lives. The system ends the claim with the process, however that ends."""
    with suppress(OSError, NotImplementedError):  # whoever cannot write or lock here cannot prune either
        (root / _USERS).mkdir(parents=True, exist_ok=True)
        claim = FileLock(root / _USERS / f"{uuid.uuid4().hex}.lock", thread_local=False)
        with FileLock(root / _GATE):
            claim.acquire()
        weakref.finalize(user, _give_up, claim)


def prune(root: Path, days: float) -> int:
    """Remove the entries that have gone unused for so long, and what killed writers left. Returns the bytes freed."""
    if not (folders := entry_folders(root)):
        return 0
    oldest, freed = time.time() - days * 86400, 0
    try:
        with FileLock(root / _GATE):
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
        with FileLock(root / _GATE):
            _check_unused(root, "Delete these recordings")
            for path in entries:
                patiently(path.unlink)


def _indexed_since(oldest: float, folders: Iterable[Path]) -> dict[str, set[str]]:
    """Keys by folder. A run that starts from an index marks only that as used, and not each of its features."""
    indexed = defaultdict(set)
    for folder in folders:
        for path, status in _files_in(folder) if folder.name.startswith(f"{INDEX}-") else ():
            with suppress(ValueError):
                record = json.loads(path.read_bytes()) if status.st_mtime > oldest else {}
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
        _give_up(claim)


def _give_up(claim: FileLock) -> None:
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
