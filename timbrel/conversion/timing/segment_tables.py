"""Segments in rows: Audacity labels, spreadsheets, and lists such as `0:05 - 0:10 Anna`."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from dataset.layouts.columns import ROLES, has_sentences
from dataset.layouts.tables import PATH, Headings, Row, cell_at, plain_heading
from timbrel.conversion.timing.attribution import attributed, plain_name, without_remarks
from timbrel.conversion.timing.rows import (
    DATE,
    NUMBER,
    Timed,
    TimeTable,
    Written,
    check_title,
    has_content,
    in_seconds,
    within_limit,
)
from util.errors import TimbrelError

_ROLES = {
    "start": Headings((*ROLES["start"].usual, "tmin", "xmin"), (*ROLES["start"].others, "in")),
    "end": Headings((*ROLES["end"].usual, "tmax", "xmax"), (*ROLES["end"].others, "out", "finish")),
    "duration": ROLES["duration"],
    "speaker": Headings(
        ROLES["speaker"].usual,
        (*ROLES["speaker"].others, "label", "name", "who", "character", "host", "actor", "role", "participant"),
    ),
}
_TEXTS = {*map(plain_heading, (*ROLES["text"].usual, *ROLES["text"].others))}
_FILES = {*map(plain_heading, (*ROLES[PATH].usual, "uri", "recording", "file_id"))}
_REMARKS = ("", "id", "index", "no", "note", "notes", "comment", "comments", "confidence", "score", "length")
_EXAMPLE = "start and end, in seconds, and may have speaker"
_ADD_HEADER = "Add a first line that names the columns, such as: start,end,speaker,text"

_TIME = r"(\d(?:[.,:]?\d){0,24}(?:e[-+]?\d\d?)?)(?: ?(?:s|sec)\b)?"
_UNTIL = r"(?: ?(?:[-\u2013\u2014]+>?|\u2192|\.\.+|~) ?| to |,? (?:stop=|end=)?)"
_RANGE = rf"[\[(]? ?(?:from |start=)?{_TIME}{_UNTIL}{_TIME} ?[\])]?"
_BETWEEN = r"(?: ?[-\u2013\u2014:,;|=] ?| )"
_TIMES_FIRST = re.compile(rf"(?:[-*\u2022] |\d+[.)] )?{_RANGE}(?:{_BETWEEN}(.*))?")
_TIMES_LAST = re.compile(rf"(?:[-*\u2022] |\d+[.)] )?(\D.{{0,80}}?){_BETWEEN}{_RANGE}")
_MORE_TIMES = re.compile(r"\d:\d\d|^\d[\d.,]*[ -]|(?:^| )\d+[.,]\d+(?: |$)|\d ?- ?\d+$")
_PYANNOTE = re.compile(r"\[ \d\d:\d\d:\d\d\.\d{3} --> +\d\d:\d\d:\d\d\.\d{3}\] \S+ (.+)")  # the track, then the label


def read_table(path: Path, lines: Sequence[str], names: Collection[str]) -> list[Timed]:
    """The labelled segments of a table. Where a column may be words or speakers, `names` are sure to be speakers."""
    # A line that begins with a backslash is the frequency range of Audacity's label above it.
    lines = ["" if line.startswith("\\") else line for line in lines]
    if table := TimeTable.with_header(path, lines, _ROLES):
        return _with_header(table, names)
    table = TimeTable.without_header(path, lines, 2, "\t;|,")
    top = islice(((index, line) for index, line in enumerate(lines) if has_content(line)), 50)
    typed = next((index for index, line in top if not DATE.search(line) and _typed(line)), None)
    if table and (typed is None or table.first <= typed):
        table.check_unnamed(_EXAMPLE)
        found = in_seconds(list(_guessed(table, names)))
    else:
        check_title(path, lines[:typed], is_named_first=typed is not None and lines[typed][:1].isalpha())
        written = [] if typed is None else list(_typed_rows(path, lines, typed))
        if written and _may_be_numbered([row[1:] for row in written]):
            raise TimbrelError(f"{written[0][0]}: it has more columns of numbers than start and end. {_ADD_HEADER}")
        found = in_seconds(written)
    return without_remarks(found, names)


def _with_header(table: TimeTable, names: Collection[str]) -> list[Timed]:
    plain, rows = list(map(plain_heading, table.header)), within_limit(table.path, table.rows())
    roles = dict(_ROLES)
    if {"onset", "offset"} <= {*plain}:  # to a phonetician, the offset is the end
        roles |= {"start": Headings(["onset"]), "end": Headings(["offset"])}
    roles["speaker"] = Headings(_speaker_headings(table, rows))
    bound = "duration" if table.named(roles).keys() & {"end", "duration"} == {"duration"} else "end"
    columns = table.columns(roles, ("start", bound), _EXAMPLE)
    if table.separator == " " and len(plain) == 3 and "speaker" in columns and columns[bound] == columns["start"] + 1:
        written = list(_typed_rows(table.path, table.lines, table.first))
    else:
        for row in rows:
            table.check_width(row, len(plain), may_be_short=max(columns.values()) < len(columns))
        _check_spare_columns(table, rows, columns)
        words = next((column for column, one in enumerate(plain) if one in _TEXTS), len(plain))
        start, end, label = columns["start"], columns[bound], columns.get("speaker", words)
        written = [(table.place(n), cell_at(row, start), cell_at(row, end), cell_at(row, label)) for n, row in rows]
    is_whisper = (list(table.header), table.separator) == (["start", "end", "text"], "\t")
    found = in_seconds(written, bound == "duration", is_whisper, plain[columns["start"]].endswith(("s", "sec")))
    if "speaker" not in columns:
        return attributed(found, names)
    if any(one.text for one in found) and (blank := next((one for one in found if not one.text), None)):
        raise TimbrelError(f"{blank.place}: the speaker is empty. Fill it in, or remove the row.")
    return without_remarks(found, names)


def _speaker_headings(table: TimeTable, rows: Sequence[Row]) -> list[str]:
    """Two columns are no contradiction if one only numbers the other's speakers."""
    columns = table.named(_ROLES).get("speaker", [])
    values = {tuple(cell_at(row.cells, column) for column in columns) for row in rows}
    sets = [set(one) for one in zip(*values, strict=True)]
    named = [column for column, one in zip(columns, sets, strict=False) if not all(map(str.isdecimal, one))]
    is_numbering = len(named) == 1 and all(len(one) == len(values) for one in sets)
    return [table.header[column] for column in (named if is_numbering else columns)]


def _check_spare_columns(table: TimeTable, rows: Sequence[Row], columns: Mapping[str, int]) -> None:
    """Passing over a column must not make two people one, or two recordings."""
    for column, heading in enumerate(table.header):
        plain, cells = plain_heading(heading), [cell_at(row.cells, column) for row in rows]
        other = next((row for row, cell in zip(rows, cells, strict=True) if cell != cells[0]), None)
        if column in columns.values() or other is None or plain in _TEXTS:
            continue
        if plain in _FILES:
            raise TimbrelError(
                f"{table.place(other.line)}: the file describes several recordings. Keep only one's rows."
            )
        is_remark = plain in _REMARKS and (plain not in ("", "id") or all(map(NUMBER.fullmatch, cells)))
        if "speaker" not in columns and not (is_remark and (plain != "id" or len({*cells}) == len(cells))):
            raise TimbrelError(
                f"{table.place(table.first)}: no column is named speaker, and '{heading}' may be it. "
                "Name that column speaker, text or notes."
            )


def _guessed(table: TimeTable, names: Collection[str]) -> Iterator[Written]:
    """The rows of a table without a header, where only one reading is possible."""
    rows = within_limit(table.path, table.rows())
    first, place = rows[0].cells, table.place(rows[0].line)
    numbers = [column for column, cell in enumerate(first) if NUMBER.fullmatch(cell)]
    start = numbers[0]
    others = [n for n in range(max(len(row.cells) for row in rows)) if n not in (start, start + 1)]
    texts = {n: cells for n in others if any(cells := [cell_at(row.cells, n) for row in rows])}
    is_speaker_numbered = len(texts) == 1 and first[numbers[-1]].isdecimal() and numbers[-1] == start + 2
    is_clear = len(numbers) == 2 or (is_speaker_numbered and not _may_be_numbered([row.cells[start:] for row in rows]))
    if numbers[1] != start + 1 or not is_clear:
        raise TimbrelError(f"{place}: it has more columns of numbers than start and end. {_ADD_HEADER}")
    if len(texts) > 1:
        for row in rows:
            table.check_width(row, len(first), may_be_short=False)
        known = [n for n, cells in texts.items() if len({*cells}) > 1 and {*map(plain_name, cells)} <= {*names}]
        short = [n for n, cells in texts.items() if not has_sentences(cells)]
        if len(fitting := known or short) != 1:
            raise TimbrelError(f"{place}: it is not clear which column is the speaker. {_ADD_HEADER}")
        texts = {fitting[0]: texts[fitting[0]]}
    for (line, cells), label in zip(rows, next(iter(texts.values()), [""] * len(rows)), strict=True):
        yield table.place(line), cell_at(cells, start), cell_at(cells, start + 1), label


def _may_be_numbered(rows: Sequence[Sequence[str]]) -> bool:
    """Whether rows of a start, an end and a speaker's number read as well with that number first."""
    triples = (re.fullmatch(r"\d+ (\d+(?:\.\d*)?) (\d+)", " ".join(row[:3]).replace(",", ".")) for row in rows)
    return all(found and float(found[1]) < float(found[2]) for found in triples)


def _typed(line: str) -> tuple[str, str, str] | None:
    """The start, end and label of a typed line that has two times at one of its ends."""
    track, line = _PYANNOTE.fullmatch(line.strip()), " ".join(line.split())
    if found := _TIMES_FIRST.fullmatch(line):
        return found[1], found[2], track[1] if track else found[3] or ""
    return (found[2], found[3], found[1]) if (found := _TIMES_LAST.fullmatch(line)) else None


def _typed_rows(path: Path, lines: Sequence[str], first: int) -> Iterator[Written]:
    numbered = ((number, line) for number, line in enumerate(lines[first:], first + 1) if has_content(line))
    for number, line in within_limit(path, numbered):
        place = f"{path}, line {number}"
        if (found := _typed(line)) is None:
            raise TimbrelError(f"{place}: write a start, an end and a speaker, as in 0:05 - 0:10 Anna.")
        if unit := re.match(r"(ms|msec|mins?|minutes?)\b(?=[ :,])", found[2]):
            raise TimbrelError(f"{place}: its times are in '{unit[0]}'. Write seconds, such as 75.5, or 1:15.5.")
        if _MORE_TIMES.search(found[2]) and not has_sentences([found[2]]):
            raise TimbrelError(f"{place}: it has more numbers than a start and an end. Write one segment a line.")
        yield place, *found
