"""How the processes of a run find each other: through a store that the main rank serves."""

import os
import re
import socket
import sys
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from urllib.parse import urlsplit

import torch.distributed as dist

from timbrel.training.distributed.ranks import Ranks
from timbrel.training.distributed.settings import FILE_SCHEME
from util.errors import TimbrelError
from util.files import patiently, write_bytes

RENDEZVOUS_TIMEOUT = timedelta(minutes=15)
_LOOPBACK = "127.0.0.1"
_USE_LIBUV = sys.platform != "win32"  # torch's Windows builds lack it
_NOTE = re.compile(r"timbrel-rendezvous (\S+) (\d+)\n")


@dataclass(frozen=True)
class RankInfo:
    """A process's place in a run."""

    rank: int
    size: int
    local_rank: int  # on its own machine

    @classmethod
    def from_environment(cls) -> "RankInfo | None":
        """Read the variables that a launcher such as torchrun sets. Returns None without a launcher."""
        if "RANK" not in os.environ or "WORLD_SIZE" not in os.environ:
            return None
        given = [os.environ.get(name, "0") for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")]
        if not all(map(str.isdecimal, given)) or int(given[0]) >= int(given[1]):
            raise TimbrelError(
                f"The environment has RANK, WORLD_SIZE and LOCAL_RANK at {', '.join(given)}. They must be whole "
                "numbers, with RANK below WORLD_SIZE. Unset them to have Timbrel start its own processes."
            )
        return cls(*map(int, given))


def local_rendezvous() -> tuple[dist.Store, str]:
    """Serve a store on a free local port, and return it with its address."""
    store = _store(_LOOPBACK, 0, serves=True)
    return store, f"tcp://{_LOOPBACK}:{store.port}"


@contextmanager
def rendezvous(place: str | None, rank_info: RankInfo) -> Iterator[dist.Store]:
    """Open the store at `place`, or the launcher's. All processes must have joined before the block ends."""
    launchers = f"tcp://{os.environ.get('MASTER_ADDR', '').lower()}:{os.environ.get('MASTER_PORT')}"
    if place is None or place.lower() == launchers:
        yield _launchers_store(rank_info)
    elif place.startswith(FILE_SCHEME):
        with _store_named_in(Path(place.removeprefix(FILE_SCHEME)), rank_info) as store:
            yield store
    else:
        address = urlsplit(place)
        yield _store(address.hostname or "", address.port or 0, serves=rank_info.rank == 0)


def _launchers_store(rank_info: RankInfo) -> dist.Store:
    if not (os.environ.get("MASTER_ADDR") and os.environ.get("MASTER_PORT")):
        raise TimbrelError(
            "RANK and WORLD_SIZE are set, but nothing says where the processes meet. "
            "Set distributed.rendezvous to tcp://HOST:PORT or file://PATH, or start the run with torchrun."
        )
    store, _, _ = next(dist.rendezvous("env://", rank_info.rank, rank_info.size, timeout=RENDEZVOUS_TIMEOUT))
    return dist.PrefixStore(f"timbrel/{fresh_name(dist.PrefixStore('timbrel', store), rank_info)}", store)


def fresh_name(store: dist.Store, rank_info: RankInfo) -> str:
    """Agree on a key prefix that is new to the store, which keeps all its keys across a restart.

    Nodes count restarts differently, so each process asks the first, under a random word that no old answer has.
    """
    word = uuid.uuid4().hex
    if rank_info.rank > 0:
        store.set(f"asks/{rank_info.rank}", word)
        name = store.get(f"answer/{word}").decode()
        store.set(f"heard/{name}/{rank_info.rank}", "yes")
        return name
    waiting, deadline = list(range(1, rank_info.size)), time.monotonic() + RENDEZVOUS_TIMEOUT.total_seconds()
    while waiting := [rank for rank in waiting if not store.check([f"heard/{word}/{rank}"])]:
        if time.monotonic() > deadline:
            raise TimeoutError(f"process {waiting[0]} never came")
        for rank in waiting:
            store.set(f"answer/{store.get(f'asks/{rank}').decode()}", word)
        time.sleep(0.05)
    return word


@contextmanager
def _store_named_in(path: Path, rank_info: RankInfo) -> Iterator[dist.Store]:
    """Meet through a file with the main rank's address. Unlike torch's FileStore, one left by a crash does no harm."""
    if rank_info.rank > 0:
        yield _store(*_live_address(path), serves=False)
        return
    if path.exists() and not (path.is_file() and (path.stat().st_size == 0 or _address_in(path))):
        raise TimbrelError(f"Bad setting distributed.rendezvous: {path} would be overwritten. Name a new file.")
    store = _store(_LOOPBACK, 0, serves=True)
    write_bytes(path, f"timbrel-rendezvous {socket.gethostname()} {store.port}\n".encode())
    try:
        yield store
    finally:
        patiently(lambda: path.unlink(missing_ok=True))  # a rank may be reading it


def _live_address(path: Path) -> tuple[str, int]:
    deadline = time.monotonic() + RENDEZVOUS_TIMEOUT.total_seconds()
    while time.monotonic() < deadline:
        if address := _address_in(path):
            with suppress(OSError), socket.create_connection(address, timeout=5):
                return address
        time.sleep(0.2)
    raise TimbrelError(f"The main rank never answered through {path}. Check that all nodes share that folder.")


def _address_in(path: Path) -> tuple[str, int] | None:
    with suppress(OSError), path.open(encoding="utf-8", errors="replace") as file:
        if note := _NOTE.fullmatch(file.read(1024)):
            return _LOOPBACK if note[1] == socket.gethostname() else note[1], int(note[2])
    return None


def _store(host: str, port: int, serves: bool) -> dist.TCPStore:
    return dist.TCPStore(
        host, port, is_master=serves, timeout=RENDEZVOUS_TIMEOUT, wait_for_workers=False, use_libuv=_USE_LIBUV
    )


def attempts(ranks: Ranks) -> dict[str, str]:
    """Name each launcher behind any of the processes, with a value that changes when it restarts them."""
    own = {}
    if job := os.environ.get("SLURM_JOB_ID"):
        own[f"slurm {job}"] = os.environ.get("SLURM_RESTART_COUNT", "0")
    # torchrun's run id may repeat, and not every restart raises its count. Its log folder is made once, at random.
    if len(folders := Path(os.environ.get("TORCHELASTIC_ERROR_FILE", "")).parents) > 2:
        own[f"torchrun {folders[2]}"] = str(os.getpid())
    return {launcher: attempt for found in ranks.gather(own) for launcher, attempt in found.items()}


def is_restart(earlier: Mapping[str, str], now: Mapping[str, str]) -> bool:
    return any(earlier[launcher] != now[launcher] for launcher in earlier.keys() & now.keys())
