"""Starting a process for each further device of this machine. The one that starts them is the main rank."""

import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from multiprocessing import get_context
from multiprocessing.connection import Connection

import torch

from timbrel.training.distributed.group import joined
from timbrel.training.distributed.ranks import Ranks
from timbrel.training.distributed.rendezvous import RankInfo, local_rendezvous, rendezvous
from timbrel.training.distributed.settings import DistributedSettings
from util.errors import TimbrelError
from util.process.signals import exit_with_parent, signals_blocked

_SECONDS_TO_LEAVE = 5


@contextmanager
def launched(
    follow: Callable[[Ranks], object], devices: Sequence[torch.device], settings: DistributedSettings
) -> Iterator[Ranks]:
    """Start a process for each further device, which runs the picklable `follow`. The block is the main rank's work."""
    if len(devices) == 1:
        yield Ranks()
        return
    size, all_threads = len(devices), torch.get_num_threads()
    threads, context = max(1, all_threads // size), get_context("spawn")
    store, place = (None, settings.rendezvous) if settings.rendezvous else local_rendezvous()
    with ExitStack() as stack:
        processes, arrivals = [], []
        for rank, device in enumerate(devices[1:], 1):
            arrival, sender = context.Pipe(duplex=False)
            arguments = (follow, RankInfo(rank, size, rank), device, settings, place, threads, sender)
            process = context.Process(target=_serve, args=arguments)
            with sender, signals_blocked():
                process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
            processes.append(process)
            arrivals.append(stack.enter_context(arrival))
        _await_arrivals(arrivals)
        torch.set_num_threads(threads)
        stack.callback(torch.set_num_threads, all_threads)
        rank_info = RankInfo(0, size, 0)
        with joined(
            rendezvous(place, rank_info) if store is None else nullcontext(store), rank_info, devices[0], settings
        ) as ranks:
            yield ranks
        for process in processes:
            process.join(_SECONDS_TO_LEAVE)


def _await_arrivals(arrivals: Sequence[Connection]) -> None:
    """Wait until each process has started, since the rendezvous would wait long for one that has died."""
    try:
        for arrival in arrivals:
            arrival.recv_bytes()
    except EOFError:
        raise TimbrelError(
            "A training process died as it started. A script that trains in several processes must call "
            'timbrel.train under `if __name__ == "__main__":`, since each of them imports it.'
        ) from None


def _serve(
    follow: Callable[[Ranks], object],
    rank_info: RankInfo,
    device: torch.device,
    settings: DistributedSettings,
    place: str,
    threads: int,
    sender: Connection,
) -> None:
    exit_with_parent()
    torch.set_num_threads(threads)
    sender.send_bytes(b"here")
    try:
        with joined(rendezvous(place, rank_info), rank_info, device, settings) as ranks:
            follow(ranks)
    except (TimbrelError, KeyboardInterrupt):  # the main rank reports these
        sys.exit(1)
    except Exception:
        traceback.print_exc()
        sys.stderr.flush()
        os._exit(1)  # the traceback keeps the connections open, and the others learn from their closing
