"""Paths as users type them."""

import os
from pathlib import Path


def user_path(given: str | os.PathLike[str]) -> Path:
    """With `~` expanded. Path.expanduser would raise on a file such as ~take1.wav, which names no user."""
    return Path(os.path.expanduser(given))


def absolute_path(given: str) -> str:
    """The same place from any folder. Links are not followed."""
    return os.path.abspath(user_path(given))
