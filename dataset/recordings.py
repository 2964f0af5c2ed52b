"""Finding the recordings in a folder."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from dataset.transcripts import Transcripts
from util.audio_files import AUDIO_SUFFIXES
from util.errors import TimbrelError
from util.log import log

DEMO_CORPUS = Path(__file__).parent / "demo"
_LAYOUT = "Give a folder with a subfolder of recordings for each speaker, such as voices/anna/001.wav."


@dataclass(frozen=True)
class Recording:
    path: Path
    name: str  # the path inside the corpus, with forward slashes
    speaker: str
    text: str | None
    corpus: int = 0  # its folder's place in the `data` setting


def find_recordings(root: Path) -> list[Recording]:
    """Each subfolder of `root` is a speaker. A folder of recordings with no such subfolder is one speaker."""
    if not root.is_dir():
        raise TimbrelError(f"{root} {'is not a folder' if root.exists() else 'does not exist'}. {_LAYOUT}")
    paths = sorted((path.relative_to(root) for path in _audio_files(root)), key=Path.as_posix)
    if not paths:
        raise TimbrelError(f"Found no audio files in {root}. {_LAYOUT}")
    has_speaker_folders = any(len(path.parts) > 1 for path in paths)
    transcripts = Transcripts(root)
    recordings = []
    for path in paths:
        if has_speaker_folders and len(path.parts) == 1:
            log.warning(f"Skipping {root / path}: it is in no speaker's folder.")
            continue
        speaker = path.parts[0] if has_speaker_folders else root.resolve().name
        recordings.append(
            Recording(root / path, _printable(path.as_posix()), _printable(speaker), transcripts.of(path))
        )
    return recordings


def _audio_files(root: Path) -> Iterator[Path]:
    visited = set()
    for folder, subfolders, files in os.walk(root, followlinks=True, onerror=_warn_unlistable):
        if (real := os.path.realpath(folder)) in visited:  # a link back up would never end
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        for name in files:
            if not name.startswith(".") and Path(name).suffix.lower() in AUDIO_SUFFIXES:
                yield Path(folder, name)


def _warn_unlistable(error: OSError) -> None:
    log.warning(f"Skipping the folder {error.filename}: {error.strerror}.")


def _printable(name: str) -> str:
    """File names need not be valid Unicode, but logs and figures must be."""
    return name.encode(errors="backslashreplace").decode()
