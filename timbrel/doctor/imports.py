"""Finding packages that are installed but do not import, and saying how to fix them."""

import subprocess
import sys
import traceback
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from util.errors import TimbrelError

TORCH_PAIR = ("torch", "torchaudio")
# These have compiled parts, or pin others' versions. Each is installed under the name by which it is imported.
_FRAGILE = (*TORCH_PAIR, "numpy", "soundfile", "soxr", "av", "onnxruntime", "huggingface_hub", "transformers")
_SECONDS_TO_IMPORT = 300


def failing_imports() -> dict[str, str]:
    """Return the reason why each broken package does not import, by its name."""
    if _failure_of(_FRAGILE) is None:
        return {}
    return {package: failure for package in _FRAGILE if (failure := _failure_of([package]))}


def _failure_of(packages: Collection[str]) -> str | None:
    """Return why `packages` do not import, if so. It uses a new process, since a mismatched build can crash Python."""
    program = f"import sys; sys.path[:] = sys.argv[1:]; import {', '.join(packages)}"
    try:
        done = subprocess.run(
            [sys.executable, "-c", program, *sys.path],
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS_TO_IMPORT,
        )
    except subprocess.TimeoutExpired:
        return f"it was still loading after {_SECONDS_TO_IMPORT} seconds"
    if done.returncode == 0:
        return None
    _, is_traceback, last = done.stderr.rpartition("Traceback (most recent call last):\n")
    said = [line for line in last.splitlines() if line and not line[0].isspace()] if is_traceback else []
    return " ".join(said)[:400] or f"it crashed Python, with status {done.returncode}"


def repair_advice(broken: Collection[str]) -> list[str]:
    pip, lines = f"{sys.executable} -m pip", []
    if any(package in broken for package in TORCH_PAIR):
        lines += [
            "torch and torchaudio must be builds that belong together: both for the CPU, or both for one CUDA.",
            "Their version numbers need not be equal. Remove both, and install them in one command:",
            f"  {pip} uninstall -y torch torchaudio",
            f"  {pip} install torch torchaudio",
            "For a CPU-only or another CUDA build, add its --index-url to that one command.",
        ]
    if others := [package for package in broken if package not in TORCH_PAIR]:
        lines += ["Install these afresh:", f"  {pip} install --force-reinstall {' '.join(others)}"]
    return lines


@contextmanager
def broken_torch_explained() -> Iterator[None]:
    """Turn any error that torch or torchaudio raises while it is being imported into one clear message."""
    try:
        yield
    except Exception as error:  # OSError, RuntimeError or ImportError, depending on how the builds differ
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        loading = [frame.f_globals.get("__name__") for frame in frames if frame.f_code.co_name == "<module>"]
        if not (packages := [name for name in loading if name in TORCH_PAIR]):
            raise
        reason = str(error).strip().partition("\n")[0]
        raise TimbrelError(
            f"{packages[-1]} is installed but does not import ({type(error).__name__}: {reason}). "
            "Run `timbrel doctor` to see how to fix it."
        ) from error
