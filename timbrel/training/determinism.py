"""The `deterministic` setting."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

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
