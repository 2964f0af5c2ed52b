"""Paths as users type them."""

import os
from pathlib import Path


def user_path(given: str | os.PathLike[str]) -> Path:
    """With `~` expanded. Path.expanduser would raise on a file such as ~take1.wav, which names no user."""
    return Path(os.path.expanduser(given))
