"""Reading tables as tools write them and as people type them, and writing tables for spreadsheets."""

import csv
import io
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

from util.errors import TimbrelError

SEPARATORS = "\t|;,"
TOP_LINES = 50  # a title, the header and the first row lie within this many lines that have content
_MOST_LINES_OF_A_ROW = 100
_reader = partial(csv.reader, strict=True, skipinitialspace=True)

# For each role of a column, the patterns of its headings in lower case without punctuation. The first pattern that any
# heading matches counts, and two headings that match the same one are ambiguous.
Roles = Mapping[str, Sequence[str]]


class Row(NamedTuple):
    line: int  # from 1
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class Table(ABC):
    """A table in a text file, whose separator, title and header are found from its contents.

    A subclass says what its rows look like. The first such line gives the separator, and the header is the line above
    it that has the most known headings. The separator is a space where the columns are only typed apart.
    """

    separators = SEPARATORS
    key = ""  # a role whose column alone is a whole table

    def __init__(self, path: Path, lines: Sequence[str], roles: Roles) -> None:
        self.path, self.lines, self.roles = path, lines, roles
        self.header: list[str] = []
        self.first = 0  # the index of the line below the header, or else of the first row
        self.separator, self.has_rows = "\t", False
        for index in islice((index for index, line in enumerate(lines) if self.has_content(line)), TOP_LINES):
            if separator := self.separator_of(lines[index]):
                self.first, self.separator, self.has_rows = index, separator, True
                break
            self.separator = next((one for one in SEPARATORS if one in lines[index]), "\t")
        self._find_header()

    @abstractmethod
    def separator_of(self, line: str) -> str | None:
        """Return the separator with which this line is plainly a row, or None if there is none."""

    @abstractmethod
    def is_comment(self, line: str) -> bool:
        """Tell whether a line that begins with # is a comment, and not a row."""

    def may_be_title(self, line: str) -> bool:
        """Tell whether the header may lie below this line."""
        return not (self.has_content(line) and self.separator_of(line))

    def has_content(self, line: str) -> bool:
        """Tell whether a line is more than a comment, a rule or empty cells."""
        return bool(line.strip(' \xa0\t,;|"-=:')) and not (line.lstrip().startswith("#") and self.is_comment(line))

    def split(self, line: str) -> list[str]:
        """Return the cells of a row that takes one line."""
        return cells_of(line, self.separator, len(self.header))

    def place(self, line: int) -> str:
        return f"{self.path}, line {line}"

    def read_rows(self) -> Iterator[Row]:
        """Yield the rows, without blank lines, comments, and the header where it is repeated."""
        index = self.first
        while index < len(self.lines):
            line = self.lines[index]
            cells, taken = ('"' in line and self._row_of_several_lines(index)) or (self.split(line), 1)
            if any(cells) and cells != self.header and self.has_content("".join(self.lines[index : index + taken])):
                yield Row(index + 1, cells)
            index += taken

    @cached_property
    def rows(self) -> list[Row]:
        return list(self.read_rows())

    def named(self, headings: Sequence[str]) -> dict[str, list[int]]:
        """Return the columns that each role may have under these headings."""
        plain, found = list(map(plain_heading, headings)), dict[str, list[int]]()
        for role, patterns in self.roles.items():
            matches = ([n for n, one in enumerate(plain) if re.fullmatch(pattern, one)] for pattern in patterns)
            if columns := next(filter(None, matches), None):
                found[role] = columns
        return found

    def only_column(self, role: str, columns: Sequence[int]) -> int:
        """Choose among a role's columns. Several are refused unless they agree, or one numbers the other's speakers."""
        if len(columns) == 1:
            return columns[0]
        values = {tuple(map(row.cell, columns)) for row in self.rows}
        if all(len(set(one)) == 1 for one in values):
            return columns[0]
        sets = [set(one) for one in zip(*values, strict=True)]
        named = [column for column, one in zip(columns, sets, strict=True) if not all(map(str.isdecimal, one))]
        if role == "speaker" and len(named) == 1 and all(len(one) == len(values) for one in sets):
            return named[0]
        first, second = (self.header[column] for column in columns[:2])
        raise TimbrelError(
            f"{self.place(self.first)}: both '{first}' and '{second}' could be the {role}.", "Rename or remove one."
        )

    def check_width(self, row: Row, width: int, may_be_short: bool = True) -> None:
        """Refuse a row of another width: an unquoted separator in a cell moves all later cells to other columns."""
        if len(row.cells) != width and (not may_be_short or any(row.cells[width:])):
            remedy = f"Give each column a cell, and put double quotes around one that contains {self.separator!r}."
            raise TimbrelError(
                f"{self.place(row.line)}: it has {len(row.cells)} cells, and the "
                f"{'header' if self.header else 'other rows'} {width}.",
                "Separate the columns with commas or tabs." if self.separator == " " else remedy,
            )

    def _find_header(self) -> None:
        """Take the line above the rows that has the most known headings, with whichever separator gives them."""
        width, found = _width(self.split(self.lines[self.first])) if self.has_rows else 0, []
        above = range(max(self.first - TOP_LINES, 0), self.first)  # any number of comments may come before these
        candidates = ((n, self.lines[n]) for n in sorted({*range(min(TOP_LINES, len(self.lines))), *above}))
        for index, line in takewhile(lambda one: self.may_be_title(one[1]), candidates):
            is_comment = not self.has_content(line)  # NumPy writes its header as one
            for separator in sorted(self.separators, key=line.count, reverse=True):
                headings = cells_of(line.lstrip("# ") if is_comment else line, separator)
                named = self.named(headings)
                known = sum(map(len, named.values()))
                if separator == " ":  # any sentence has several words, and a header mostly known ones
                    is_header = known >= max(2, len(headings) / 2)
                elif known != 1 or (width > 1 and separator != self.separator):
                    is_header = known > 1
                elif self.key in named:  # one known word may be a title, unless the line is shaped like the rows
                    is_header = _width(headings) >= min(width, 2)
                else:
                    is_header = _width(headings) >= width != 1 and not is_comment
                if is_header:
                    rank = known, self.key in named, not is_comment, separator != " "
                    found.append((rank, index, separator, headings))
        if found:
            _, index, self.separator, self.header = max(found, key=lambda one: one[0])
            self.first = index + 1
            below = next(filter(self.has_content, self.lines[self.first : self.first + TOP_LINES]), "")
            if self.separator not in below and (own := self.separator_of(below)) and own in below:
                self.separator = own  # the header was typed above rows that a tool wrote

    def _row_of_several_lines(self, index: int) -> tuple[list[str], int] | None:
        """Return the cells and the number of lines of a row whose quoted cells hold line breaks."""
        lines = (f"{line}\n" for line in self.lines[index : index + _MOST_LINES_OF_A_ROW])
        with suppress(csv.Error):
            cells = next(reader := _reader(lines, delimiter=self.separator))
            # In a typed file, a quotation may span several rows, and must not swallow them.
            inside = [part for cell in cells if "\n" in cell for part in cell.split("\n") if self.separator in part]
            if reader.line_num > 1 and not any(self.separator.isspace() or self.separator_of(one) for one in inside):
                return [cell.strip() for cell in cells], reader.line_num
        return None


def cells_of(line: str, separator: str, width: int = 0) -> list[str]:
    """Split a line. With a space as the separator, a line that is aligned in `width` columns may have spaces in cells.

    Spreadsheets quote their cells, but in a typed file a quotation mark is part of the text.
    """
    if separator == " ":
        aligned = re.split(r"\s{2,}|\t", line.strip())
        return aligned if len(aligned) == width else re.findall(r"\S+(?: [(\[]\w+[)\]])?", line)
    for form in (line, re.sub(rf'" +(?={re.escape(separator)}|$)', '"', line)) if '"' in line else ():
        with suppress(csv.Error):
            return [cell.strip() for cell in next(_reader([form], delimiter=separator))]
    return [cell.strip() for cell in line.split(separator)]


def plain_heading(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).lower()


def _width(cells: Sequence[str]) -> int:
    """Count the cells without the empty ones at the end."""
    return max((number for number, cell in enumerate(cells, 1) if cell), default=0)


def as_text(cell: str | None) -> str:
    """Put an apostrophe before a cell that a spreadsheet would run as a formula."""
    return f"'{cell}" if cell and cell.lstrip().startswith(("=", "+", "-", "@")) else cell or ""


def csv_bytes(rows: Iterable[Sequence[object]]) -> bytes:
    """Encode rows as CSV, with the byte-order mark by which Excel recognises UTF-8."""
    table = io.StringIO()
    csv.writer(table).writerows([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return table.getvalue().encode("utf-8-sig", "backslashreplace")
