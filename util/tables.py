"""Tables with named columns, as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from util.errors import TimbrelError
from util.text import read_text

# Each row that is not blank: the number of its line, and its cells under the names that were asked for.
Table = Iterator[tuple[int, dict[str, str]]]
MAX_TABLE_BYTES = 2_000_000_000
_SEPARATORS = "\t,;|"
_MOST_TITLE_LINES = 20


def read_table(
    path: Path, columns: Mapping[str, Sequence[str]], required: Collection[str], max_rows: int
) -> Table | None:
    """`columns` gives the headings that each column may have. None if no line is a header with those `required`."""
    with suppress(OSError):
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise TimbrelError(f"{path} is larger than a table may be (2 GB). Divide it into several.")
    text = read_text(path)
    if text.count("\n") > max_rows + _MOST_TITLE_LINES:
        raise TimbrelError(f"{path} has more than {max_rows:,} rows. Divide it into several.")
    lines = text.split("\n")
    for number, line in enumerate(lines[:_MOST_TITLE_LINES], 1):
        for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
            headings, _ = _row_at([line], 0, separator)
            places = _places(headings, columns)
            if all(name in places for name in required):
                _check_unambiguous(places, headings, f"{path}, line {number}")
                return _rows(path, lines[number:], number, separator, len(headings), places)
    return None


def as_text(cell: str | None) -> str:
    """An apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell and cell.lstrip().startswith(("=", "+", "-", "@")) else cell or ""


def csv_bytes(rows: Iterable[Sequence[object]]) -> bytes:
    """With the byte-order mark by which Excel knows UTF-8."""
    table = io.StringIO()
    csv.writer(table).writerows([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return table.getvalue().encode("utf-8-sig", "backslashreplace")


def _places(headings: Sequence[str], columns: Mapping[str, Sequence[str]]) -> dict[str, list[int]]:
    plain = [_plain(heading) for heading in headings]
    found = {
        name: [index for index, heading in enumerate(plain) if heading in map(_plain, wanted)]
        for name, wanted in columns.items()
    }
    return {name: indices for name, indices in found.items() if indices}


def _plain(heading: str) -> str:
    return re.sub(r"[\s_-]", "", heading).lower()


def _check_unambiguous(places: Mapping[str, Sequence[int]], headings: Sequence[str], place: str) -> None:
    for name, indices in places.items():
        if len(indices) > 1:
            first, second = (headings[index] for index in indices[:2])
            raise TimbrelError(f"{place}: both '{first}' and '{second}' could be the {name}. Rename or remove one.")


def _rows(
    path: Path, lines: Sequence[str], before: int, separator: str, width: int, places: Mapping[str, Sequence[int]]
) -> Table:
    index = 0
    while index < len(lines):
        cells, taken = _row_at(lines, index, separator)
        number, index = before + index + 1, index + taken
        if any(cells[width:]):
            raise TimbrelError(
                f"{path}, line {number}: it has {len(cells)} cells, and the header {width}. "
                f"Put double quotes around a cell that contains {separator!r}."
            )
        if any(cells):
            yield number, {name: cells[column] if column < len(cells) else "" for name, (column,) in places.items()}


def _row_at(lines: Sequence[str], index: int, separator: str) -> tuple[list[str], int]:
    """The cells and the number of lines that they take: a quoted cell may hold line breaks."""
    if '"' in lines[index]:
        reader = csv.reader((f"{line}\n" for line in lines[index : index + 100]), delimiter=separator, strict=True)
        with suppress(csv.Error):
            cells, taken = next(reader), reader.line_num
            # In a typed file with tabs, a quotation may span several rows, and must not swallow them.
            if not (separator == "\t" and taken > 1 and any("\t" in cell for cell in cells)):
                return [cell.strip() for cell in cells], taken
    return [cell.strip() for cell in lines[index].split(separator)], 1
