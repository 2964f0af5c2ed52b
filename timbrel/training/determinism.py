"""The `deterministic` setting."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist

from util.errors import TimbrelError

_REFUSAL = " does not have a deterministic implementation"


@contextmanager
def determinism(is_on: bool) -> Iterator[None]:
    """Only algorithms that give the same bits every time. torch's switches are put back afterwards."""
    if not is_on:
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    mode, benchmark = torch.get_deterministic_debug_mode(), torch.backends.cudnn.benchmark
    torch.use_deterministic_algorithms(True)
    torch.backends.cudnn.benchmark = False
    try:
        yield
    except RuntimeError as error:
        operation, refusal, _ = str(error).partition(_REFUSAL)
        if not refusal:
            raise
        raise TimbrelError(
            f"This model uses {operation}, which torch cannot repeat exactly on this device. Set deterministic=false."
        ) from error
    finally:
        torch.set_deterministic_debug_mode(mode)
        torch.backends.cudnn.benchmark = benchmark


def mean_in_rank_order(_: None, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
    """A DDP hook. An all-reduce sums in an order that depends on a gradient's place in its bucket.

    DDP refills its buckets after a process's first step, so a resumed run would differ in its last bits.
    """
    parts = [torch.empty_like(bucket.buffer()) for _ in range(dist.get_world_size())]
    gathered = dist.all_gather(parts, bucket.buffer(), async_op=True).get_future()
    return gathered.then(lambda _: functools.reduce(torch.add, parts) / len(parts))
