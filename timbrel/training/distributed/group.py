"""Joining a run's process groups, and leaving them."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import cast

import torch
import torch.distributed as dist

from timbrel.training.distributed.heartbeat import Heartbeat
from timbrel.training.distributed.ranks import Ranks
from timbrel.training.distributed.rendezvous import RENDEZVOUS_TIMEOUT, RankInfo
from timbrel.training.distributed.settings import DistributedSettings
from util.errors import TimbrelError

_NO_TIMEOUT = timedelta(days=20)  # the heartbeat finds a dead process; the milliseconds must still fit 32 bits


def choose_backend(settings: DistributedSettings, device_kind: str) -> str:
    has_nccl = device_kind == "cuda" and dist.is_nccl_available()
    if settings.backend == "nccl" and not has_nccl:
        raise TimbrelError("Bad setting distributed.backend: nccl needs NVIDIA GPUs under Linux. Use auto or gloo.")
    return "nccl" if has_nccl and settings.backend != "gloo" else "gloo"


@contextmanager
def joined(
    rendezvous: AbstractContextManager[dist.Store],
    rank_info: RankInfo,
    device: torch.device,
    settings: DistributedSettings,
) -> Iterator[Ranks]:
    """Join the run's processes. Gradients use the default group, and all other exchanges the group of `Ranks`."""
    backend, excepthook = choose_backend(settings, device.type), sys.excepthook
    # Channels-last convolutions give gradients other strides on axes of length one: the same memory, so no cost.
    warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    try:
        try:
            with rendezvous as store:
                dist.init_process_group(
                    backend, store=store, rank=rank_info.rank, world_size=rank_info.size, timeout=RENDEZVOUS_TIMEOUT
                )
                ranks = Ranks(rank_info.rank, rank_info.size, _gloo_group(_NO_TIMEOUT))
                heartbeat = replace(ranks, group=_gloo_group(timedelta(seconds=settings.timeout)))
                ranks.wait_for_all()
        except (RuntimeError, OSError) as error:
            raise TimbrelError(
                f"Process {rank_info.rank} of {rank_info.size} could not meet the others: "
                f"{str(error).splitlines()[0]}. Check "
                "distributed.rendezvous, that all were started, and that GLOO_SOCKET_IFNAME names a shared network."
            ) from error
        with Heartbeat(heartbeat).beating():
            yield ranks
    except Exception:
        if backend == "nccl" and dist.group.WORLD is not None:
            dist.group.WORLD.abort()  # or destroying it would wait for the dead
        raise
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()
        sys.excepthook = excepthook  # torch has replaced it


def _gloo_group(timeout: timedelta) -> dist.ProcessGroup:
    return cast(dist.ProcessGroup, dist.new_group(backend="gloo", timeout=timeout))
