"""What a run was made with: the versions of its software, and Timbrel's git commit."""

import platform
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from timbrel.version import __version__

_CHECKOUT = Path(__file__).resolve().parents[3]
_PACKAGES = ("torch", "torchaudio", "numpy", "transformers", "librosa", "soundfile", "swift-f0")


def current_versions(trainer: str) -> dict[str, str]:
    # Imported late, since `timbrel doctor` needs the rest of this file where torch is broken.
    import torch

    from model.registry import TRAINERS

    return {**installed_versions(TRAINERS.packages_offering(trainer)), "torch": str(torch.__version__)}


def installed_versions(further_packages: Iterable[str]) -> dict[str, str]:
    """Return the versions of Python and of the installed packages, without importing any."""
    versions = {"timbrel": __version__, "python": platform.python_version()}
    if commit := git_commit(_CHECKOUT):
        versions["git_commit"] = commit
    for package in (*_PACKAGES, *further_packages):
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return {**versions, "platform": platform.platform()}


def git_commit(folder: Path) -> str | None:
    """Return the commit of a checkout's root, with `-dirty` if tracked files differ. None elsewhere, or without git."""
    if not (folder / ".git").exists():
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(
            command, cwd=folder, capture_output=True, text=True, check=True, timeout=20
        ).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return None
