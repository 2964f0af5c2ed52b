"""Text files that name recordings: split lists, and the rows of pair lists."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from dataset.layouts.transcripts import without_audio_suffix
from dataset.recordings import Recording
from util.errors import TimbrelError, name_choices
from util.files import absolute_path
from util.text import read_text, split_cells


class RecordingNames:
    """A recording answers to its path inside the corpus, its full path, its file name and its id; extension or no."""

    def __init__(self, recordings: Iterable[Recording]) -> None:
        self._named: dict[str, list[Recording]] = defaultdict(list)
        self._examples: list[str] = []
        for recording in recordings:
            names = {recording.name.lstrip("/"), PurePosixPath(recording.name).name, os.path.abspath(recording.path)}
            names |= {recording.name, recording.path.name, recording.id or recording.name}
            for key in {_key(form) for name in names for form in (name, without_audio_suffix(name))}:
                self._named[key].append(recording)
            self._examples.append(recording.name)

    def find(self, name: str, place: str) -> list[Recording]:
        """A bare file name means that file of every speaker. `place` says where the name was read."""
        for key in (_key(name), _key(absolute_path(name)), _key(without_audio_suffix(name))):
            if key in self._named:
                return self._named[key]
        raise TimbrelError(f"{place}: the data has no recording '{name}'. {name_choices(name, self._examples, most=3)}")


def read_rows(path: Path, separators: str = "\t") -> Iterator[tuple[str, list[str]]]:
    """The place and the cells of each line that is neither blank nor a # comment.

    The first of `separators` that a line contains divides it.
    """
    for number, line in enumerate(read_text(path).split("\n"), 1):
        cells = split_cells(line, next((mark for mark in separators if mark in line), "\t"))
        if any(cells) and not cells[0].startswith("#"):
            yield f"{path}, line {number}", cells


def read_recording_list(path: Path, names: RecordingNames) -> list[Recording]:
    """One name a line; further columns are ignored."""
    listed = [recording for place, cells in read_rows(path) for recording in names.find(cells[0], place)]
    if not listed:
        raise TimbrelError(f"{path} names no recording. Write one a line, such as anna/001.wav.")
    return list(dict.fromkeys(listed))


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(str(PurePosixPath(name.replace("\\", "/"))).split()))
