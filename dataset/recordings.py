"""A recording as its corpus lists it, before any audio is read."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from util.audio.reader import Span

DEMO_CORPUS = Path(__file__).parent / "demo"
Split = Literal["train", "valid", "test"]
SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "validation", "val", "dev"), "valid"),
    **dict.fromkeys(("test", "testing", "eval"), "test"),
}


@dataclass(frozen=True)
class Recording:
    path: Path = field(hash=False)  # which is slow to hash
    name: str  # the path inside the corpus, with forward slashes
    speaker: str
    text: str | None
    corpus: int = 0  # its place in the `data` setting
    span: Span = None
    split: Split | None = None  # where the corpus itself decides
    id: str | None = None  # a manifest's own name for it


@dataclass(frozen=True)
class Listing:
    recordings: list[Recording] = field(default_factory=list)
    left_out: list[tuple[Recording, str]] = field(default_factory=list)  # each with the reason
    stamp: str | None = None  # of a corpus that is indexed: it changes with any of its files


def name_with_span(name: str, span: Span) -> str:
    return name if span is None else f"{name} ({span[0]:.2f}-{span[1]:.2f} s)".replace("-inf s", " s on")


def printable(name: str) -> str:
    """File names need not be valid Unicode, but logs and plots must be."""
    return name.encode(errors="backslashreplace").decode()
