"""Telling a command that torchrun or Slurm runs again, after a failure or a pre-emption, from one typed anew."""

import os
from collections.abc import Mapping
from pathlib import Path

from timbrel.training.distributed.ranks import Ranks


def attempts(ranks: Ranks) -> dict[str, str]:
    """Each launcher behind any of the processes, with a value that changes when it starts them again."""
    own = {}
    if job := os.environ.get("SLURM_JOB_ID"):
        own[f"slurm {job}"] = os.environ.get("SLURM_RESTART_COUNT", "0")
    # torchrun's run id may repeat, and not every restart raises its count. Its log folder is made once, at random.
    if len(folders := Path(os.environ.get("TORCHELASTIC_ERROR_FILE", "")).parents) > 2:
        own[f"torchrun {folders[2]}"] = str(os.getpid())
    return {launcher: attempt for found in ranks.gather(own) for launcher, attempt in found.items()}


def is_restart(earlier: Mapping[str, str], now: Mapping[str, str]) -> bool:
    return any(earlier[launcher] != now[launcher] for launcher in earlier.keys() & now.keys())
