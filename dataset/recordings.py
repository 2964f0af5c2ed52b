"""A recording as its corpus lists it, before any audio is read."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from util.audio.reader import AUDIO_SUFFIXES, Span
from util.text import nfc

DEMO_CORPUS = Path(__file__).parent / "demo"
AUDIO_FOLDERS = ("wavs", "clips", "wav", "audio", "recordings")  # these folders are not speakers
Split = Literal["train", "valid", "test"]
SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "validation", "val", "dev"), "valid"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}


def split_in(name: str) -> tuple[Split | None, str]:
    """Find the split that a word of a file's or folder's name gives, and return it with the rest of the name."""
    for word in re.finditer(r"[^\W\d_]+", name := name.lower()):
        if word[0] in SPLIT_NAMES:
            return SPLIT_NAMES[word[0]], name[: word.start()] + name[word.end() :]
    return None, name


@dataclass(frozen=True)
class Recording:
    """An audio file or a segment of one, with its speaker and transcript."""

    path: Path = field(hash=False)  # a Path is slow to hash
    name: str  # the path inside the corpus, with forward slashes
    speaker: str
    text: str | None
    corpus: int = 0  # its place in the `data` setting
    span: Span = None
    split: Split | None = None  # if the corpus itself prescribes one
    id: str | None = None  # a manifest's own name for it
    is_speaker_guessed: bool = False  # from the name of a folder or file, where no table or published corpus gives one


@dataclass(frozen=True)
class Listing:
    """The recordings of a corpus, and those that its layout leaves out."""

    recordings: list[Recording] = field(default_factory=list)
    left_out: list[tuple[Recording, str]] = field(default_factory=list)  # each with the reason
    stamp: str | None = None  # an indexed corpus has one, which changes with any of its files


def name_with_span(name: str, span: Span) -> str:
    return name if span is None else f"{name} ({span[0]:.2f}-{span[1]:.2f} s)".replace("-inf s", " s on")


def printable(name: str) -> str:
    """Return a file name as valid, composed Unicode, which logs and plots need and file names need not be."""
    return nfc(name.encode(errors="backslashreplace").decode())


def without_audio_suffix(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return stem if stem and dot + suffix.lower() in AUDIO_SUFFIXES else name
