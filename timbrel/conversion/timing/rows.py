"""Tables of numbers, as tools write them and as people type them."""

import csv
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from dataset.layouts.columns import OTHER_TIME
from dataset.layouts.tables import plain_heading
from util.errors import TimbrelError
from util.text import read_text

_MOST_BYTES = 100_000_000
NUMBER = re.compile(r"[-+]?[\d.,:]*\d[\d.,:]*([eE][-+]?\d+)?")


def read_lines(path: Path) -> list[str]:
    if path.is_file() and path.stat().st_size > _MOST_BYTES:
        raise TimbrelError(f"{path} is larger than a file of times may be (100 MB). Is it the right file?")
    return read_text(path).split("\n")


def read_rows(
    path: Path, lines: Sequence[str], headings: Mapping[str, Sequence[str]], least_cells: int
) -> tuple[dict[str, int], list[tuple[str, list[str]]]]:
    """Each role's column, if there is a header, and each row's place and cells. Rows begin where numbers do."""

    def split(line: str, separator: str) -> list[str]:
        if separator == " ":
            return line.split(None, 2 if least_cells > 2 else -1)
        if separator == "\t" and line.count('"') % 2:  # a label may have a quotation mark of its own
            return [cell.strip() for cell in line.split(separator)]
        return [cell.strip() for cell in next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True))]

    # NumPy writes its header as a comment.
    lines = [
        line.lstrip("# ") if re.match(r"# *(start|time)\w*[\s,;]+(end|dur|f0|freq|hz)", line, re.I) else line
        for line in lines
    ]
    # A spreadsheet's #VALUE! is no comment.
    kept = [
        (n, line)
        for n, line in enumerate(lines, 1)
        if line.strip(' \t,;|"') and not re.match(r"\s*#(?![,;\t]|N/A|[A-Z/0]+[!?])", line)
    ]
    starts = (
        (index, separator)
        for index, (_, line) in enumerate(kept)
        for separator in "\t;|, "
        if separator in line.strip()
        and sum(bool(NUMBER.fullmatch(one)) for one in split(line, separator)) >= least_cells - 1
    )
    first, separator = next(starts, (0, ""))
    if not separator:
        return {}, []
    columns: dict[str, int] = {}
    for index, (number, line) in enumerate(kept[:first]):
        plain = list(map(plain_heading, split(line, separator)))
        places = {
            role: [plain.index(name) for name in map(plain_heading, names) if name in plain]
            for role, names in headings.items()
        }
        found = {role: some[0] for role, some in places.items() if some}
        if (
            len(found.keys() - {"speaker"}) < 2
            and (other := next(filter(OTHER_TIME.fullmatch, plain), None))
            and other != "timestamp"
        ):
            raise TimbrelError(f"{path}, line {number}: the column '{other}' is not in seconds. Give times in seconds.")
        if not found and any(map(NUMBER.fullmatch, split(line, separator)[: 1 if separator == " " else None])):
            raise TimbrelError(f"{path}, line {number}: it looks like a row, but lacks a number. Mend or remove it.")
        if len(plain) > 1 and found and len(found) >= len(columns):
            columns, first = found, index + 1  # whatever follows a header is a row, sound or not
    rows = [(f"{path}, line {number}", split(line, separator)) for number, line in kept[first:]]
    above = split(kept[first - 1][1], separator) if first and separator != " " else []
    if not columns and all(above) and len(above) == len(rows[0][1]):
        raise TimbrelError(
            f"{path}, line {kept[first - 1][0]}: name this header's columns {' and '.join(list(headings)[:2])}."
        )
    return columns, rows
