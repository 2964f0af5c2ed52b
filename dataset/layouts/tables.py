"""Tables whose rows name recordings: manifests, transcripts, pair lists and split lists. docs/data.md has the rules."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from dataset.recordings import without_audio_suffix
from util.errors import TimbrelError
from util.log import log
from util.tables import SEPARATORS, TOP_LINES, Roles, Row, Table, cells_of, plain_heading
from util.text import lines_of, read_json, read_text

_MOST_LINES, _MOST_BYTES, _LONGEST_LINE, _MOST_KEYS = 5_000_000, 2_000_000_000, 4_000_000, 1000
UNREAD_SUFFIXES = (".parquet", ".xlsx")
PATH = "path"  # the role of the column that names the recording
_IN_SECONDS = "(time)?(s|secs?|seconds)?"
ROLES: Roles = {
    PATH: (
        "(wav|audio|file|audiofile)?path|file(name)?|audio|wav",
        *("wavfile", "audiofile", "wavfilename", "audiofilename", "wavname", "audioname", "clip", "recording"),
        *("id", "uttid", "utteranceid", "fileid", "utt", "utterance", "name"),
    ),
    "speaker": (
        "speaker(id|name)?|spk(id)?|clientid",
        *("spkname", "spkr", "speakerlabel", "sid", "talker", "reader", "singer", "narrator", "voice", "person"),
    ),
    "text": (
        "text|transcript(ion)?|sentence|wrd",
        *("normalizedtext", "textnormalized", "normalizedtranscription", "rawtext", "words", "prompt"),
    ),
    "start": (f"(start|begin|offset){_IN_SECONDS}", "onset", "from"),
    "end": (f"(end|stop){_IN_SECONDS}", "to"),
    "duration": (f"dur(ation)?{_IN_SECONDS}",),
    "split": ("split",),
    "id": ("id",),
}
TRAINED_SPEAKERS = ContextVar("trained_speakers", default=frozenset[str]())


@contextmanager
def trained_on(speakers: Collection[str]) -> Iterator[None]:
    """Say that what the block lists is the data of a stored model with these speakers, which settles two doubts.

    A column with one of these names holds speakers. A table in an unread format played no part, and is ignored.
    """
    token = TRAINED_SPEAKERS.set(frozenset(speakers))
    try:
        yield
    finally:
        TRAINED_SPEAKERS.reset(token)


def read_keyed_lines(path: Path) -> dict[str, str]:
    """Read a table in Kaldi's form, whose lines are a key, spaces and a value. It is empty if there is no such file."""
    entries: dict[str, str] = {}
    for number, line in enumerate(_read_lines(path) if path.is_file() else [], 1):
        if cells := line.strip(" \t()" if line.startswith("( ") else None).split(maxsplit=1):  # Festival's form too
            if cells[0] in entries:
                raise TimbrelError(f"{path}, line {number}: '{cells[0]}' is there twice.", "Remove one.")
            entries[cells[0]] = "".join(cells[1:])
    return entries


def kind_of(path: Path) -> str:
    """Return a table's extension in lower case, without any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def first_json_object(path: Path) -> dict[str, Any]:
    """Return the first object of JSON Lines or of a JSON list. It is empty for any other file."""
    with suppress(TimbrelError):
        return next(json_objects(path), (0, {}))[1] if kind_of(path) in (".json", ".jsonl") else {}
    return {}


def _read_lines(path: Path) -> list[str]:
    return lines_of(path, read_text(path, _MOST_LINES, _MOST_BYTES), _LONGEST_LINE)


class RecordingTable(Table):
    """A table in CSV, its relatives or JSON. A line is a row if one of its cells names a recording.

    `columns` gives the column of each role. Without a header it has only PATH, and the caller adds the rest. A header
    must have PATH and the roles that are `needed`.
    """

    key = PATH

    def __init__(
        self, path: Path, is_recording: Callable[[str], bool], roles: Roles = ROLES, needed: Sequence[str] = ()
    ) -> None:
        if (suffix := kind_of(path)) in UNREAD_SUFFIXES:
            raise TimbrelError(
                f"{path} may say who speaks, but Timbrel does not read {suffix} files.",
                f"Save it as {path.stem}.csv in the same folder (pandas and Hugging Face's datasets both have to_csv), "
                "or move it away.",
            )
        self._is_recording, self.columns = is_recording, {PATH: 0}
        is_json = suffix in (".json", ".jsonl")
        super().__init__(path, [] if is_json else _read_lines(path), roles)
        if is_json:
            self._read_json()
        named = self.named(self.header)
        if absent := [role for role in (PATH, *needed) if role not in named]:
            if self.header and self.has_rows and self.has_content(self.lines[self.first - 1]):
                raise TimbrelError(
                    f"{self.place(self.first)}: this header has no column named {absent[0]}.",
                    "Rename the one that is meant.",
                )
            if suffix == ".jsonl":
                raise TimbrelError(f"{self.place(1)}: no key names the recording.", "Call that one file_name or path.")
            self.header, self.first = [], self.first if self.has_rows else 0
        if self.has_rows:
            self._find_names(named)
        if self.header:
            self.columns = {role: self.only_column(role, columns) for role, columns in named.items()}

    def names_recording(self, cell: str) -> bool:
        """Tell whether a cell names a recording that exists, or looks like the name of an audio file."""
        return bool(cell) and (_has_audio_suffix(cell) or self._is_recording(cell))

    def separator_of(self, line: str) -> str | None:
        # The tab is tried first where the file exists, so that a whole line can be a name that contains a comma.
        present = [one for one in SEPARATORS if one in line]
        for is_name, separators in ((self._is_recording, ["\t", *present]), (_has_audio_suffix, [*present, "\t"])):
            for separator in separators:
                if any(map(is_name, filter(None, cells_of(line, separator)))):
                    return separator
        return None

    def is_comment(self, line: str) -> bool:
        name = Row(0, self.split(line)).cell(self.columns[PATH])
        return not (self.names_recording(name) if self.columns[PATH] else self._is_recording(name))

    def split(self, line: str) -> list[str]:
        if self.header or self.separator in line or not any(one in line for one in SEPARATORS):
            return super().split(line)
        # A typed list may mix separators.
        forms = (cells_of(line, separator) for separator in (self.separator, *SEPARATORS))
        return next((cells for cells in forms if self._is_recording(cells[0])), super().split(line))

    def has_usual_heading(self, role: str) -> bool:
        """Tell whether the role's column has a heading that can mean nothing else."""
        heading = self.header[self.columns[role]] if self.header and role in self.columns else ""
        return bool(re.fullmatch(self.roles[role][0], plain_heading(heading)))

    def records(self) -> Iterator[tuple[str, dict[str, str]]]:
        """Yield each row's place, for messages, and its cells by role."""
        for row in self.rows:
            if self.header:
                self.check_width(row, len(self.header))
            yield self.place(row.line), {role: row.cell(column) for role, column in self.columns.items()}

    def log_columns(self) -> None:
        """Tell the user which column was taken for what, and what was ignored."""
        width = len(self.header) or max((len(row.cells) for row in self.rows), default=0)
        titles = [f"'{one}'" for one in self.header] or [f"column {number + 1}" for number in range(width)]
        taken = ", ".join(f"{role} from {titles[n]}" for role, n in self.columns.items() if n < width and role != "id")
        ignored = [title for n, title in enumerate(titles) if n not in self.columns.values() and title != "''"]
        above = self.first - bool(self.header)
        if any(map(self.has_content, self.lines[:above])):
            ignored.append(f"the title above line {above + 1}")
        rest = f" Ignoring {', '.join(ignored)}." if ignored else ""
        log.info(f"Reading {self.path}{'' if self.header else ', which has no header'}: {taken}.{rest}")

    def _find_names(self, named: dict[str, list[int]]) -> None:
        """Find the column that names the recordings and, without a header, the end of the title."""
        top = enumerate(self.lines[: self.first + TOP_LINES], 1)
        rows = [Row(number, self.split(line)) for number, line in top if self.has_content(line)]

        def evidence(column: int) -> tuple[int, int]:  # a word or a speaker's number may be a file's name by chance
            names = [row.cell(column) for row in rows if self.names_recording(row.cell(column))]
            return len(names), sum(map(_has_audio_suffix, names))

        column = max(range(max((len(row.cells) for row in rows), default=1)), key=evidence)
        if self.header:
            if PATH in self.named(self.header[column : column + 1]) and not evidence(named[PATH][0])[0]:
                named[PATH] = [column]  # such as an id, beside a `file` that is the book
        elif first := next((row for row in rows if self.names_recording(row.cell(column))), None):
            self.columns[PATH], width = column, sum(map(bool, first.cells))
            # A line above it is a row whose file is missing, if it has as many cells or looks like a name.
            for line, cells in rows:
                filled = list(filter(None, cells))
                is_like = len(filled) >= width and (width > 1 or re.fullmatch(r"\S*[\d/]\S*", filled[0]))
                if is_like or line == first.line:
                    self.first = line - 1
                    break

    def _read_json(self) -> None:
        """Take the keys as the header. A .json file that has no key for the recording is about something else."""
        objects = list(json_objects(self.path))
        keys = list(dict.fromkeys(key for _, one in objects for key in one))[:_MOST_KEYS]
        if "audio_filepath" in keys and "shard_id" in keys:
            raise TimbrelError(f"{self.path} lists tarred audio.", "Unpack it with `tar -xf`, and remove shard_id.")
        if PATH in self.named(keys):
            is_nemos = "audio_filepath" in keys and "speaker" not in self.named(keys) and "rttm_filepath" not in keys
            self.header, self.first = ["speaker" if is_nemos and key == "label" else key for key in keys], 1
            self.rows = [Row(line, [_json_cell(one.get(key)) for key in keys]) for line, one in objects]


def _has_audio_suffix(cell: str) -> bool:
    return without_audio_suffix(cell) != cell


def json_objects(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each object of JSON Lines, or of a JSON list, with its line. Any other JSON document has none."""
    lines = _read_lines(path)
    filled = [(number, line.strip()) for number, line in enumerate(lines, 1) if line.strip()]
    if filled and kind_of(path) == ".json" and not re.fullmatch(r"\{.*\}", filled[0][1]):
        whole = read_json(path, "\n".join(lines))
        yield from ((filled[0][0], one) for one in (whole if isinstance(whole, list) else ()) if isinstance(one, dict))
        return
    for number, line in filled:
        if not isinstance(found := read_json(path, line, number), dict):
            raise TimbrelError(f'{path}, line {number}: it is no JSON object, such as {{"file_name": "001.wav"}}.')
        yield number, found


def _json_cell(value: object) -> str:
    value = value.get("path") if isinstance(value, dict) else value  # how Hugging Face exports an audio column
    return "" if value is None else str(value).strip()
