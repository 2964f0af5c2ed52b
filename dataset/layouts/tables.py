"""The row reader behind manifests, transcripts, pair lists and split lists. docs/data.md has its rules."""

import csv
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from dataset.recordings import without_audio_suffix
from util.errors import TimbrelError
from util.log import log
from util.text import text_blocks

MAX_ROWS = 5_000_000
PATH = "path"  # the role of the column that names the recording
_MAX_BYTES, _LONGEST_LINE = 2_000_000_000, 4_000_000
_SEPARATORS = "\t|;,"
_MOST_TITLE_LINES, _MOST_LINES_OF_A_ROW = 20, 100
_reader = partial(csv.reader, strict=True, skipinitialspace=True)


@dataclass(frozen=True)
class Headings:
    """Those that a role's column may have. Two of the `usual` are ambiguous; `others` count where there is none."""

    usual: Sequence[str]
    others: Sequence[str] = ()


class Row(NamedTuple):
    line: int
    cells: list[str]


class Table:
    """`columns` gives each role's place. Without a header it is empty, for the caller to fill."""

    def __init__(
        self, path: Path, roles: Mapping[str, Headings], is_recording: Callable[[str], bool], needed: Sequence[str] = ()
    ) -> None:
        """A header has a column for PATH, and one for each role that is `needed`."""
        self.path, self._roles, self._is_recording = path, roles, is_recording
        self.header: list[str] = []
        self.columns: dict[str, int] = {}
        self.name_column: int | None = None  # None if the first lines name no recording
        self.separator, self._rest = "\t", table_lines(path)
        self._head = list(islice(self._rest, _MOST_TITLE_LINES))
        self._first = self._find_first_row()
        self._find_header(needed)
        if self.name_column is None:
            last = next(filter(str.strip, reversed(self._head)), "")
            self.separator = next((one for one in _SEPARATORS if one in last), "\t")
        elif not self.header:
            self._first = self._end_of_title(needed)

    def names_recording(self, cell: str) -> bool:
        return bool(cell) and (without_audio_suffix(cell) != cell or self._is_recording(cell))

    @cached_property
    def rows(self) -> list[Row]:
        """Without blank lines and # comments."""
        lines, rows, index, column = [*self._head, *self._rest], [], self._first, self.name_column or 0
        while index < len(lines):
            cells, taken = self._row_at(lines, index)
            name = cell_at(cells, column)
            is_comment = lines[index].lstrip().startswith("#") and not (
                self.names_recording(name) if column else self._is_recording(name)
            )
            if any(cells) and not is_comment:
                rows.append(Row(index + 1, cells))
            index += taken
        return rows

    def records(self) -> Iterator[tuple[str, dict[str, str]]]:
        """Each row's place, for messages, and its cells by role."""
        for line, cells in self.rows:
            place = f"{self.path}, line {line}"
            if self.header and any(cells[len(self.header) :]):
                raise TimbrelError(
                    f"{place}: it has {len(cells)} cells, and the header {len(self.header)}. "
                    f"Put double quotes around a cell that contains {self.separator!r}."
                )
            yield place, {role: cell_at(cells, column) for role, column in self.columns.items()}

    def tell(self) -> None:
        """Say how it has been understood."""
        width = len(self.header) or max((len(row.cells) for row in self.rows), default=0)
        titles = [f"'{one}'" for one in self.header] or [f"column {number + 1}" for number in range(width)]
        taken = ", ".join(
            f"{role} from {titles[column]}" for role, column in self.columns.items() if column < width and role != "id"
        )
        ignored = [
            title for column, title in enumerate(titles) if column not in self.columns.values() and title != "''"
        ]
        above = self._first - bool(self.header)
        if any(line.strip() and not line.startswith("#") for line in self._head[:above]):
            ignored.append(f"the title above line {above + 1}")
        rest = f" Ignoring {', '.join(ignored)}." if ignored else ""
        log.info(f"Reading {self.path}{'' if self.header else ', which has no header'}: {taken}.{rest}")

    def _find_first_row(self) -> int:
        """By its naming a recording. A tab comes first, so that a list's whole line can be a name with a comma."""
        for index, line in enumerate(self._head):
            for is_name in (self._is_recording, self.names_recording):
                present = [one for one in _SEPARATORS if one in line]
                for separator in ["\t", *present] if is_name is self._is_recording else [*present, "\t"]:
                    cells = cells_of(line, separator)
                    named = [column for column, cell in enumerate(cells) if cell and is_name(cell)]
                    if named and (self._is_recording(cells[0]) or not line.startswith("#")):
                        self.separator, self.name_column = separator, self._likeliest_name(separator, len(cells))
                        return index if self.name_column in named else self._first_naming(self.name_column)
        return 0

    def _likeliest_name(self, separator: str, width: int) -> int:
        """A word or a speaker's number may be a file's name by chance."""
        rows = [cells_of(line, separator) for line in self._head]

        def evidence(column: int) -> tuple[int, int]:
            names = [name for cells in rows if self.names_recording(name := cell_at(cells, column))]
            return len(names), sum(without_audio_suffix(name) != name for name in names)

        return max(range(width), key=evidence)

    def _first_naming(self, column: int) -> int:
        cells = (cell_at(cells_of(line, self.separator), column) for line in self._head)
        return next(index for index, cell in enumerate(cells) if self.names_recording(cell))

    def _find_header(self, needed: Sequence[str]) -> None:
        """The line above the rows with the most known headings, since a title may be one such word."""
        found = []
        for index, line in enumerate(self._head if self.name_column is None else self._head[: self._first]):
            for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
                headings = cells_of(line, separator)
                if {PATH, *needed} <= (places := self._places(headings)).keys():
                    found.append((places, index, separator, headings))
        if not found:
            return
        naming = self.name_column
        places, index, separator, headings = max(found, key=lambda one: len(one[0]))
        if (
            len(headings) == 1
            and self.name_column is not None
            and len(cells_of(self._head[self._first], self.separator)) > 1
        ):
            return  # a title after all
        self.header, self.separator, self._first = headings, "\t" if len(headings) == 1 else separator, index + 1
        known = map(plain_heading, self._roles[PATH].others)
        if (
            naming is not None
            and plain_heading(cell_at(headings, naming)) in known
            and not any(
                self.names_recording(cell_at(cells_of(line, separator), places[PATH][0]))
                for line in self._head[index + 1 :]
            )
        ):
            places[PATH] = [naming]  # as an id beside a `file` that is the book
        self.name_column = places[PATH][0]
        self.columns = {role: self._one_of(role, columns) for role, columns in places.items()}

    def _places(self, headings: Sequence[str]) -> dict[str, list[int]]:
        plain, places = list(map(plain_heading, headings)), {}
        for role, known in self._roles.items():
            for wanted in (known.usual, *([one] for one in known.others)):
                if columns := [column for column, one in enumerate(plain) if one in map(plain_heading, wanted)]:
                    places[role] = columns
                    break
        return places

    def _one_of(self, role: str, columns: Sequence[int]) -> int:
        """Several are no contradiction if they are the same, or if one only numbers the other's speakers."""
        if len(columns) == 1:
            return columns[0]
        values = {tuple(cell_at(row.cells, column) for column in columns) for row in self.rows}
        sets = [set(one) for one in zip(*values, strict=True)]
        if all(len(set(one)) == 1 for one in values):
            return columns[0]
        named = [column for column, one in zip(columns, sets, strict=True) if not all(map(str.isdecimal, one))]
        if role == "speaker" and len(named) == 1 and all(len(one) == len(values) for one in sets):
            return named[0]
        first, second = (self.header[column] for column in columns[:2])
        raise TimbrelError(
            f"{self.path}, line {self._first}: both '{first}' and '{second}' could be the {role}. Rename or remove one."
        )

    def _end_of_title(self, needed: Sequence[str]) -> int:
        """Lines above the first that names a recording are rows too, if they look like it."""
        width = sum(map(bool, cells_of(self._head[self._first], self.separator)))
        for index, line in enumerate(self._head[: self._first]):
            cells = list(filter(None, cells_of(line, self.separator)))
            if line.startswith("#") or len(cells) < width:
                continue
            if width > 1 and len(self._places(cells)) >= max(1, width // 2):
                absent = next(role for role in (PATH, *needed) if role not in self._places(cells))
                raise TimbrelError(
                    f"{self.path}, line {index + 1}: this header has no column named {self._roles[absent].usual[0]}. "
                    "Rename the one that is meant."
                )
            if width > 1 or re.fullmatch(r"\S*[\d/]\S*", cells[0]):
                return index
        return self._first

    def _row_at(self, lines: Sequence[str], index: int) -> tuple[list[str], int]:
        """The cells, and the number of lines that they take: a quoted cell may hold line breaks."""
        line, separator, column = lines[index], self.separator, self.name_column or 0
        if (
            not self.header and separator not in line and not self._is_recording(line.strip())
        ):  # a typed list may mix them
            separator = next(
                (one for one in _SEPARATORS if one in line and self._is_recording(cells_of(line, one)[0])), separator
            )
        cells, more = quoted_row(lines, index, separator)
        # In a typed file, a quotation may span several rows, and must not swallow them.
        is_named_first = not any("\n" in cell for cell in cells[: column + 1])
        has_rows = any(self.names_recording(cell_at(one.split(separator), column).strip()) for one in more)
        if is_named_first and has_rows:
            return cells_of(line, separator), 1
        return [cell.strip() for cell in cells], 1 + len(more)


def quoted_row(lines: Sequence[str], index: int, separator: str) -> tuple[list[str], Sequence[str]]:
    """The unstripped cells of the row at `index`, and the further lines that its quoted cells run over."""
    if '"' in lines[index]:
        with suppress(csv.Error):
            reader = _reader((f"{one}\n" for one in lines[index : index + _MOST_LINES_OF_A_ROW]), delimiter=separator)
            cells, more = next(reader), lines[index + 1 : index + reader.line_num]
            if not (more and separator == "\t" and any("\t" in cell for cell in cells)):
                return cells, more
    return cells_of(lines[index], separator), ()


def cell_at(cells: Sequence[str], column: int) -> str:
    return cells[column] if column < len(cells) else ""


def plain_heading(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).lower()


def cells_of(line: str, separator: str) -> list[str]:
    """Spreadsheets quote their cells; in a typed file a quotation mark is part of the text."""
    for form in (line, re.sub(rf'" +(?={re.escape(separator)}|$)', '"', line)) if '"' in line else ():
        with suppress(csv.Error):
            return [cell.strip() for cell in next(_reader([form], delimiter=separator))]
    return [cell.strip() for cell in line.split(separator)]


def table_lines(path: Path) -> Iterator[str]:
    with suppress(OSError):
        if path.stat().st_size > _MAX_BYTES:
            raise TimbrelError(f"{path} is larger than a table may be (2 GB). Divide it into several.")
    unfinished, count = "", 0
    for block in chain(text_blocks(path), "\n"):
        *lines, unfinished = (unfinished + block).split("\n")
        if len(unfinished) > _LONGEST_LINE:
            raise TimbrelError(
                f"{path} is no table: a line has over {_LONGEST_LINE:,} characters. Is it the right file?"
            )
        if (count := count + len(lines)) > MAX_ROWS + _MOST_TITLE_LINES:
            raise TimbrelError(f"{path} has more than {MAX_ROWS:,} rows. Divide it into several.")
        yield from lines
