"""Reading the speaker, text, segment and split from each row of a table of recordings."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from dataset.layouts.columns import guess_columns
from dataset.layouts.tables import PATH, RecordingTable
from dataset.recordings import SPLIT_NAMES, Split
from util.audio.reader import Span
from util.errors import TimbrelError
from util.tables import plain_heading
from util.text import TIME, nfc, seconds_in

_BOUND = "(start|begin|onset|offset|end|stop)"
_UNIT = "(time|t|ms|msecs?|milli[a-z]*|samples?|frames?|min[a-z]*|idx|index|pos[a-z]*|timestamp|seg|segment)"
OTHER_TIME = f"{_BOUND}(in)?{_UNIT}+|{_UNIT}{_BOUND}|dur(ation)?(in)?{_UNIT}|length"  # headings in unknown units


@dataclass(frozen=True)
class Entry:
    """One row of a table of recordings. A field is None if the table does not give it."""

    place: str  # the file and the line, for messages
    name: str
    speaker: str | None
    text: str | None
    span: Span
    split: Split | None
    id: str | None


def entries_of(table: RecordingTable, is_transcript: bool = False) -> list[Entry]:
    """Read all rows. If the file `is_transcript`, its only other column is the text, however short that is."""
    if table.header:
        _settle_times(table)
        spare = [n for n, heading in enumerate(table.header) if heading and n not in table.columns.values()]
        if len(spare) == 1 and is_transcript and table.path.stem.lower() == "transcripts":
            table.columns.setdefault("text", spare[0])
    else:
        table.columns = guess_columns(table, is_transcript)
    return [_entry(cells, place) for place, cells in table.records()]


def _entry(cells: Mapping[str, str], place: str) -> Entry:
    if (split := cells.get("split", "").lower()) and split not in SPLIT_NAMES:
        raise TimbrelError(f"{place}: the split is '{cells['split']}'.", "Write train, valid or test, or nothing.")
    span = read_span(cells.get("start", ""), cells.get("end", ""), place, cells.get("duration", ""))
    speaker, text = cells.get("speaker") and nfc(cells["speaker"]), " ".join(cells.get("text", "").split())
    return Entry(place, cells[PATH], speaker, text or None, span, SPLIT_NAMES.get(split), cells.get("id") or None)


def _settle_times(table: RecordingTable) -> None:
    """Choose the columns that bound a segment. Passing over a bound in another unit would mix speakers."""
    columns = table.columns
    for role in [role for role, column in columns.items() if plain_heading(table.header[column]) in ("from", "to")]:
        if not all(TIME.fullmatch(row.cell(columns[role])) for row in table.rows[:1]):
            del columns[role]
    if "end" in columns or "start" not in columns:
        columns.pop("duration", None)
    if "start" in columns and columns.keys() & {"end", "duration"}:
        return
    for column, heading in enumerate(table.header):
        plain = plain_heading(heading)
        is_needed = "start" in columns or not plain.startswith(("dur", "length"))
        if column not in columns.values() and re.fullmatch(OTHER_TIME, plain) and is_needed:
            raise TimbrelError(
                f"{table.path}: the column '{heading}' seems to bound a segment, but its unit is not known.",
                "Give the bounds in seconds as start and end, or remove the column.",
            )


def read_span(start: str, end: str, place: str, duration: str = "") -> Span:
    """Parse a segment's bounds. Without an end, or with Kaldi's -1, it lasts to the end of its file."""
    first = seconds_in(start, place) if start else 0.0
    if re.fullmatch(r"(-1([.,]0*)?)?", end or duration):
        last = math.inf
    else:
        last = seconds_in(end, place) if end else round(first + seconds_in(duration, place), 9)
    if first >= last:
        raise TimbrelError(f"{place}: it starts at {start or 0} and ends at {end or start}. The end must come later.")
    return None if (first, last) == (0, math.inf) else (first, last)
