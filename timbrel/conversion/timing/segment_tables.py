"""Reading segments from tables: Audacity labels, spreadsheets, and lists such as `0:05 - 0:10 Anna`."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from dataset.layouts.columns import has_sentences
from dataset.layouts.entries import OTHER_TIME
from dataset.layouts.tables import PATH, ROLES
from timbrel.conversion.timing.attribution import attributed, plain_name, without_remarks
from timbrel.conversion.timing.rows import DATE, NUMBER, Timed, TimeTable, Written, in_seconds, within_limit
from util.errors import TimbrelError
from util.tables import plain_heading

_ROLES = {
    "start": (f"{ROLES['start'][0]}|[tx]min", "onset|from|in"),
    "end": (f"{ROLES['end'][0]}|[tx]max", "to|out|finish"),
    "duration": ROLES["duration"],
    "speaker": (
        ROLES["speaker"][0],
        "|".join([*ROLES["speaker"][1:], "label|name|who|character|host|actor|role|participant"]),
    ),
    "other unit": (f"(?!.*time$)({OTHER_TIME})",),
}
_TEXT = re.compile("|".join(ROLES["text"]))
_FILE = re.compile(f"{ROLES[PATH][0]}|uri|recording|fileid")
_REMARKS = ("", "id", "index", "no", "note", "notes", "comment", "comments", "confidence", "score", "length")
_WANTED = "start and end, in seconds, and may have speaker"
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
    """Read the labelled segments of a table. Where a column may be words or speakers, `names` are speakers."""
    # A line that begins with a backslash is the frequency range of Audacity's label above it.
    lines = ["" if line.startswith("\\") else line for line in lines]
    table = TimeTable(path, lines, _ROLES, 2, lambda line: not DATE.search(line) and bool(_typed(line)), _WANTED)
    table.rows = within_limit(path, table.read_rows())
    if table.header:
        return _with_header(table, names)
    table.check_title()
    if not table.has_rows:
        return []
    written = list(_typed_rows(table) if table.separator == " " else _guessed_rows(table, names))
    if table.separator == " " and _may_be_numbered([row[1:] for row in written]):
        raise TimbrelError(f"{written[0][0]}: it has more columns of numbers than start and end.", _ADD_HEADER)
    return without_remarks(in_seconds(written), names)


def _with_header(table: TimeTable, names: Collection[str]) -> list[Timed]:
    plain = list(map(plain_heading, table.header))
    beside = table.named([one for one in plain if one != "offset"])
    if "offset" in plain and ("onset" in plain or beside.keys() & {"start", "end", "duration"} == {"start"}):
        # An offset is the start in a manifest, but to a phonetician it is the end.
        table.roles = {**_ROLES, "start": [f"(?!offset$)({one})" for one in _ROLES["start"]], "end": ["offset"]}
    bound = "duration" if table.named(plain).keys() & {"end", "duration"} == {"duration"} else "end"
    columns = table.columns("start", bound)
    if table.separator == " " and len(plain) == 3 and "speaker" in columns and columns[bound] == columns["start"] + 1:
        written = list(_typed_rows(table))
    else:
        for row in table.rows:
            table.check_width(row, len(plain), may_be_short=max(columns.values()) < len(columns))
        _check_spare_columns(table, columns)
        words = next((column for column, one in enumerate(plain) if _TEXT.fullmatch(one)), len(plain))
        start, end, label = columns["start"], columns[bound], columns.get("speaker", words)
        written = [(table.place(row.line), row.cell(start), row.cell(end), row.cell(label)) for row in table.rows]
    is_whisper = (table.header, table.separator) == (["start", "end", "text"], "\t")
    found = in_seconds(written, bound == "duration", is_whisper, plain[columns["start"]].endswith(("s", "sec")))
    if "speaker" not in columns:
        return attributed(found, names)
    if any(one.text for one in found) and (blank := next((one for one in found if not one.text), None)):
        raise TimbrelError(f"{blank.place}: the speaker is empty.", "Fill it in, or remove the row.")
    return without_remarks(found, names)


def _check_spare_columns(table: TimeTable, columns: Mapping[str, int]) -> None:
    """Refuse to pass over a column that may tell two people or two recordings apart."""
    for column, heading in enumerate(table.header):
        plain, cells = plain_heading(heading), [row.cell(column) for row in table.rows]
        other = next((row for row in table.rows if row.cell(column) != cells[0]), None)
        if column in columns.values() or other is None or _TEXT.fullmatch(plain):
            continue
        if _FILE.fullmatch(plain):
            raise TimbrelError(f"{table.place(other.line)}: the file describes several recordings.", "Keep one's rows.")
        is_remark = plain in _REMARKS and (plain not in ("", "id") or all(map(NUMBER.fullmatch, cells)))
        if "speaker" not in columns and not (is_remark and (plain != "id" or len({*cells}) == len(cells))):
            raise TimbrelError(
                f"{table.place(table.first)}: no column is named speaker, and '{heading}' may be it.",
                "Name that column speaker, text or notes.",
            )


def _guessed_rows(table: TimeTable, names: Collection[str]) -> Iterator[Written]:
    """Yield the rows of a table without a header, which is refused unless only one reading is possible."""
    rows = table.rows
    first, place = rows[0].cells, table.place(rows[0].line)
    numbers = [column for column, cell in enumerate(first) if NUMBER.fullmatch(cell)]
    start = numbers[0]
    others = [n for n in range(max(len(row.cells) for row in rows)) if n not in (start, start + 1)]
    texts = [cells for n in others if any(cells := [row.cell(n) for row in rows])]
    is_speaker_numbered = len(texts) == 1 and first[numbers[-1]].isdecimal() and numbers[-1] == start + 2
    is_clear = len(numbers) == 2 or (is_speaker_numbered and not _may_be_numbered([row.cells[start:] for row in rows]))
    if numbers[1] != start + 1 or not is_clear:
        raise TimbrelError(f"{place}: it has more columns of numbers than start and end.", _ADD_HEADER)
    if len(texts) > 1:
        for row in rows:
            table.check_width(row, len(first), may_be_short=False)
        known = [cells for cells in texts if len({*cells}) > 1 and {*map(plain_name, cells)} <= {*names}]
        if len(texts := known or [cells for cells in texts if not has_sentences(cells)]) != 1:
            raise TimbrelError(f"{place}: it is not clear which column is the speaker.", _ADD_HEADER)
    for row, label in zip(rows, texts[0] if texts else [""] * len(rows), strict=True):
        yield table.place(row.line), row.cell(start), row.cell(start + 1), label


def _may_be_numbered(rows: Sequence[Sequence[str]]) -> bool:
    """Tell whether rows of a start, an end and a speaker's number read as well with that number first."""
    triples = (re.fullmatch(r"\d+ (\d+(?:\.\d*)?) (\d+)", " ".join(row[:3]).replace(",", ".")) for row in rows)
    return all(found and float(found[1]) < float(found[2]) for found in triples)


def _typed(line: str) -> tuple[str, str, str] | None:
    """Return the start, end and label of a typed line that has two times at one of its ends."""
    track, line = _PYANNOTE.fullmatch(line.strip()), " ".join(line.split())
    if found := _TIMES_FIRST.fullmatch(line):
        return found[1], found[2], track[1] if track else found[3] or ""
    return (found[2], found[3], found[1]) if (found := _TIMES_LAST.fullmatch(line)) else None


def _typed_rows(table: TimeTable) -> Iterator[Written]:
    for row in table.rows:
        place = table.place(row.line)
        if (found := _typed(table.lines[row.line - 1])) is None:
            raise TimbrelError(f"{place}: write a start, an end and a speaker, as in 0:05 - 0:10 Anna.")
        if unit := re.match(r"(ms|msec|mins?|minutes?)\b(?=[ :,])", found[2]):
            raise TimbrelError(f"{place}: its times are in '{unit[0]}'. Write seconds, such as 75.5, or 1:15.5.")
        if _MORE_TIMES.search(found[2]) and not has_sentences([found[2]]):
            raise TimbrelError(f"{place}: it has more numbers than a start and an end. Write one segment a line.")
        yield place, *found
