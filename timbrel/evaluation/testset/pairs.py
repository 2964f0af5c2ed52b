"""Reading a list of conversions, in which each row names a source recording and a target."""

import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

from dataset.cache.hashing import hash_file
from dataset.layouts import find_recordings
from dataset.layouts.lists import RecordingNames
from dataset.layouts.tables import PATH, ROLES, RecordingTable
from dataset.recordings import Recording, printable
from util.errors import TimbrelError, name_choices
from util.tables import as_text
from util.text import nfc

Conversion = tuple[Recording, str]  # the source and its target
_PAIR_ROLES = {
    PATH: ("source(path)?|src(wav)?", *ROLES[PATH], "from"),
    "target": ("target(speaker)?|(trg|tgt)(spk)?", "to"),
}
_EXAMPLE = "Write each line as a recording, a tab or a comma, then the target: anna/001.wav,ben"


def read_pairs(
    path: Path, recordings: Sequence[Recording], targets: Collection[str], owner: str = "the voice"
) -> list[Conversion]:
    """Read the list at `path`. A bare file name stands for that file of every speaker but the target."""
    names = RecordingNames(recordings)
    table = _table(path, names.__contains__)
    rows = [(place, cells[PATH], nfc(" ".join(cells["target"].split()))) for place, cells in table.records()]
    spelt = {nfc(" ".join(spell(name).split())): name for spell in (as_text, str) for name in targets}
    for place, _, target in rows:
        if not target:
            raise TimbrelError(f"{place} names no target. {_EXAMPLE}")
        if target not in spelt:
            raise TimbrelError(f"{place}: {owner} has no speaker '{target}'. {name_choices(target, targets)}")
    names.check_all_found([row[:2] for row in rows])
    conversions: list[Conversion] = []
    for _, name, target in rows:
        found = names.lookup(name)
        conversions += [(source, spelt[target]) for source in found if len(found) == 1 or source.speaker != target]
    if not conversions:
        raise TimbrelError(f"{path} names no pair. {_EXAMPLE}")
    table.log_columns()
    return list(dict.fromkeys(conversions))


def sources_elsewhere(path: Path, recordings: Sequence[Recording]) -> list[Recording]:
    """Find the files that the list names outside `recordings`. Each one's speaker is the name of its folder."""
    names = RecordingNames(recordings)

    def file_of(name: str) -> Path | None:
        places = (Path(os.path.abspath(place)) for place in (path.parent / name, name))
        return next(filter(os.path.isfile, places), None)

    elsewhere = []
    table = _table(path, lambda name: name in names or file_of(name) is not None)
    for name in dict.fromkeys(cells[PATH] for _, cells in table.records()):
        if (file := file_of(name)) is None:
            continue
        # A path may end as one in the data does, and yet be another recording.
        if not any(hash_file(one.path) == hash_file(file) for one in names.lookup(name)):
            elsewhere += [replace(one, name=name, speaker=printable(file.parent.name)) for one in find_recordings(file)]
    return elsewhere


def _table(path: Path, is_recording: Callable[[str], bool]) -> RecordingTable:
    table = RecordingTable(path, is_recording, _PAIR_ROLES, needed=["target"])
    table.columns.setdefault("target", 0 if table.columns[PATH] else 1)
    return table
