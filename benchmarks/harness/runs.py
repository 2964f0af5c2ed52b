"""Watching a real `timbrel train` process up to a given step."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from util import metrics_log
from util.errors import TimbrelError


@dataclass(frozen=True)
class Watched:
    process: subprocess.Popen[bytes]
    seconds_to_first_step: float  # from the command
    reports: list[dict[str, Any]]  # one a step


@contextmanager
def training(config: str, data: Path, log_dir: Path, overrides: Sequence[str], steps: int) -> Iterator[Watched]:
    """The run lives until the block ends. `log_dir` must be new."""
    words = ["train", "-c", config, "--data", str(data), "-l", str(log_dir), "-m", "run", "-e", "timed", *overrides]
    endless = ["show_freq=1", "valid_freq=1000 minutes", "save_freq=1000 minutes", "epochs=null", "max_minutes=1000"]
    metrics, began, first = log_dir / "run" / "timed" / metrics_log.FILE_NAME, time.perf_counter(), None
    with subprocess.Popen([sys.executable, "-m", "timbrel", *words, *endless], stdout=subprocess.DEVNULL) as process:
        try:
            lines: list[str] = []
            while first is None or len(lines) < steps:
                if process.poll() is not None:
                    raise TimbrelError(f"Training {config} failed.")
                time.sleep(0.05 if first is None else 1)
                lines = metrics.read_text().split("\n")[:-1] if metrics.is_file() else []
                first = first or (time.perf_counter() - began if lines else None)
            yield Watched(process, first, list(map(json.loads, lines)))
        finally:
            process.kill()
