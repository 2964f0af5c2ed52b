"""Commands that a run prints for its user to paste."""

import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from timbrel.training.config import Config
from timbrel.training.run_folder import RunFolder


def resume_command(config: Config, folder: RunFolder, pretrained_model: Path | None, launcher: str | None) -> str:
    """It never has --reset. `pretrained_model` is for a run that has saved nothing since it began from that file."""
    script = Path(sys.argv[0]) if sys.argv else Path()
    is_own_script = script.name == "train.py" and script.resolve().parent == Path(__file__).resolve().parents[2]
    program = [str(script)] if is_own_script else ["-m", "timbrel", "train"]
    start = [] if pretrained_model is None else ["-p", str(pretrained_model)]
    words = _joined([*program, *config.arguments, *folder.arguments(), *start])
    return f"{launcher or _joined([_program('python')])} {words}"


def tensorboard_command(folder: RunFolder) -> str:
    return _joined([_program("tensorboard"), "--logdir", str(folder.tensorboard)])


def _program(name: str) -> str:
    """By its full path where this environment is not on PATH, as after `make demo`."""
    beside_python = Path(sys.executable).with_name(name)
    if not beside_python.is_file():
        return sys.executable if name == "python" else name
    return name if str(beside_python.parent) in os.get_exec_path() else str(beside_python)


def _joined(words: Sequence[str]) -> str:
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
