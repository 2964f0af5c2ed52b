"""Finding the recordings that the rows of a table name: in split lists, pair lists and transcripts."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from dataset.layouts.entries import entries_of
from dataset.layouts.tables import PATH, RecordingTable
from dataset.recordings import AUDIO_FOLDERS, Recording, without_audio_suffix
from util.errors import TimbrelError, name_choices
from util.files import absolute_path
from util.text import nfc


class RecordingNames:
    """Finds recordings by their path in the corpus, full path, file name or id, with or without the extension."""

    def __init__(self, recordings: Iterable[Recording]) -> None:
        self._recordings = list(recordings)
        self._named: dict[str, list[Recording]] = defaultdict(list)
        self._inside: dict[str, list[Recording]] = defaultdict(list)  # by the path inside the corpus alone
        for one in self._recordings:
            top, _, below = (name := one.name.lstrip("/")).partition("/")
            inside = {name, below if below and top.lower() in AUDIO_FOLDERS else name}
            others = {name.rpartition("/")[2], os.path.abspath(one.path), one.path.name, one.id or name}
            for index, names in ((self._inside, inside), (self._named, inside | others)):
                for key in {form for plain in map(_key, names) for form in (plain, without_audio_suffix(plain))}:
                    index[key].append(one)
        self._folded: dict[str, str | None] = {}  # None where only the case tells two apart
        for key in self._named:
            self._folded[key.casefold()] = None if key.casefold() in self._folded else key

    def __contains__(self, name: str) -> bool:
        return bool(self.lookup(name))

    def lookup(self, name: str, speaker: str | None = None) -> list[Recording]:
        """Return the recordings of this name. A bare file name means that file of every speaker, or of `speaker`."""
        found = self._lookup(_key(name)) if name else []
        own = [one for one in found if speaker in (one.speaker, *one.name.split("/"))] if len(found) > 1 else []
        return own or found

    def _lookup(self, key: str) -> list[Recording]:
        stem = without_audio_suffix(key)
        found = self._named.get(key) or self._named.get(_key(absolute_path(key))) or self._named.get(stem)
        found = found or self._named.get(self._folded.get(stem.casefold()) or "")
        while not found and "/" in stem:  # the corpus may have moved
            folder, _, stem = stem.partition("/")
            # A bare name must not be another speaker's: anna/001 is not the 001 in Ben's folder.
            is_neutral = (
                "/" in stem or key.startswith(("/", "$", "DUMMY")) or ":" in key or folder.lower() in AUDIO_FOLDERS
            )
            found = [
                one
                for one in self._inside.get(stem, ())
                if is_neutral or nfc(one.path.absolute().parent.name) == folder
            ]
        return found or []

    def check_all_found(self, rows: Sequence[tuple[str, str]]) -> None:
        """Refuse rows, each a place and a name, that match nothing: a test on fewer recordings is another test."""
        if absent := [(place, name) for place, name in rows if name not in self]:
            (place, name), examples = absent[0], (one.name for one in self._recordings)
            count = f" {len(absent)} of the {len(rows)} rows match none." if len(absent) > 1 else ""
            raise TimbrelError(f"{place}: the data has no recording '{name}'.{count} {name_choices(name, examples, 3)}")


def read_recording_list(path: Path, names: RecordingNames) -> list[Recording]:
    """Read a list of one name a line, or a manifest. Without a header, further columns are ignored."""
    table, listed = RecordingTable(path, names.__contains__), []
    if table.header:
        table.columns = {role: column for role, column in table.columns.items() if role not in ("text", "split", "id")}
        rows = [(one.place, one.name, one.speaker, one.span) for one in entries_of(table)]
    else:
        rows = [(place, cells[PATH], None, None) for place, cells in table.records()]
    if not rows:
        raise TimbrelError(f"{path} names no recording. Write one a line, such as anna/001.wav.")
    names.check_all_found([row[:2] for row in rows])
    table.log_columns()
    for _, name, speaker, span in rows:
        found = names.lookup(name, speaker)
        listed += [one for one in found if span and one.span == span] or found
    return list(dict.fromkeys(listed))


def _key(name: str) -> str:
    return nfc(" ".join(posixpath.normpath(name.replace("\\", "/")).split()))
