"""Who speaks when: Audacity labels, RTTM, SRT, WebVTT and tables."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from dataset.layouts.columns import ROLES, seconds_in
from dataset.layouts.tables import cell_at
from timbrel.conversion.timing.rows import NUMBER, read_lines, read_rows
from util.errors import TimbrelError
from util.log import log
from util.text import nfc

_CUE = re.compile(r"\s*(\S+)\s*-->\s*(\S+)")
_VOICE_TAG = re.compile(r"<v(?:\.\S+)? ([^>]+)>")
_PREFIX = re.compile(r"\[([^\]]{1,40})\]|([^\W\d][^:\uff1a(\[]{0,40}?)\s*(?:\([^)]*\))?\s*(?::(?:\s|$)|\uff1a)")
_SOUNDS = ("music", "applause", "laughter", "laughs", "sighs", "silence", "inaudible", "blank_audio", "noise", "note")
_BOUNDS = {role: (*ROLES[role].usual, *ROLES[role].others) for role in ("start", "end", "duration")}
_SEGMENT_HEADINGS = {
    **_BOUNDS,
    "speaker": (
        *ROLES["speaker"].usual,
        *ROLES["speaker"].others,
        "label",
        "name",
        "who",
        "character",
        "host",
        "actor",
        "role",
    ),
}


class Segment(NamedTuple):
    start: float
    end: float
    label: str


def time_of(given: object, name: str) -> float:
    return seconds_in(str(given).strip(), name)


def read_segments(path: Path, names: Collection[str] = ()) -> list[Segment]:
    """The format is told by the contents. In subtitles, these `names` are sure to be speakers."""
    lines = read_lines(path)
    if any(_CUE.match(line) for line in lines):
        found = list(_cues(path, lines, names))
    elif any(
        line.upper().split()[:1] == ["SPEAKER"] and len(line.split()) >= 8 and NUMBER.fullmatch(line.split()[3])
        for line in lines
    ):
        found = list(_rttm(path, lines))
    else:
        found = list(_table(path, lines))
    for place, (start, end, _) in found:
        if end < start:
            raise TimbrelError(f"{place}: it ends at {end:g} s, before its start at {start:g} s.")
    if not (segments := [Segment(start, end, nfc(label.strip())) for _, (start, end, label) in found if end > start]):
        raise TimbrelError(
            f"{path} holds no stretch of time. Give Audacity labels that span regions, RTTM, SRT, or a CSV of start, "
            "end and speaker."
        )
    return segments


def _cues(path: Path, lines: Sequence[str], names: Collection[str]) -> Iterator[tuple[str, Segment]]:
    label, known = "", {nfc(name).casefold() for name in names}  # subtitles name a speaker only where it changes
    for number, line in enumerate(lines, 1):
        if "-->" in line and not line.startswith("NOTE"):
            place = f"{path}, line {number}"
            if (cue := _CUE.match(line)) is None:
                raise TimbrelError(f"{place}: write a cue's times as 00:00:01,000 --> 00:00:02,500.")
            named = [
                name for text in takewhile(str.strip, lines[number : number + 5]) if (name := _speaker_of(text, known))
            ]
            if len(set(named)) > 1:
                raise TimbrelError(f"{place}: both {named[0]} and {named[-1]} speak in this cue. Divide it in two.")
            label = named[0] if named else label
            yield place, Segment(seconds_in(cue[1], place), seconds_in(cue[2], place), label)


def _speaker_of(text: str, known: Collection[str]) -> str | None:
    """A name is capitalised throughout, unlike "[laughs]" and "Here's the thing:"."""
    if tagged := _VOICE_TAG.search(text):
        return tagged[1]
    if (prefix := _PREFIX.match(re.sub(r"<[^>]*>|\{\\.*?\}", "", text).lstrip(" ->"))) is None:
        return None
    name = nfc(prefix[1] or prefix[2]).strip()
    is_name = len(words := name.split()) <= 4 and not any(word[0].islower() for word in words)
    return name if name.casefold() in known or (is_name and name.casefold() not in _SOUNDS) else None


def _rttm(path: Path, lines: Sequence[str]) -> Iterator[tuple[str, Segment]]:
    recordings = set()
    for number, cells in enumerate(map(str.split, lines), 1):
        if cells and cells[0].upper() == "SPEAKER":
            place = f"{path}, line {number}"
            if len(cells) < 8:
                raise TimbrelError(f"{place}: RTTM has the start in field 4, the duration in 5 and the speaker in 8.")
            recordings.add(cells[1])
            if len(recordings) > 1:
                raise TimbrelError(f"{place}: the file describes several recordings. Keep only the lines of one.")
            start = seconds_in(cells[3], place)
            yield place, Segment(start, start + seconds_in(cells[4], place), cells[7])


def _table(path: Path, lines: Sequence[str]) -> Iterator[tuple[str, Segment]]:
    # A line that begins with a backslash is the frequency range of Audacity's label above it.
    columns, rows = read_rows(path, ["" if line.startswith("\\") else line for line in lines], _SEGMENT_HEADINGS, 3)
    if rows and not columns:
        first = rows[0][1]
        if sum(bool(NUMBER.fullmatch(one)) for one in first) > 2 and (any(first[3:]) or not first[2].isdecimal()):
            raise TimbrelError(
                f"{rows[0][0]}: it has more columns of numbers than start and end. Add a header to name them."
            )
        is_named_first = not NUMBER.fullmatch(first[0])
        columns = {"speaker": 0, "start": 1, "end": 2} if is_named_first else {"start": 0, "end": 1, "speaker": 2}
    if rows and not ("start" in columns and columns.keys() & {"end", "duration"}):
        raise TimbrelError(f"{path}: its header needs the columns start and end, in seconds, and may have speaker.")
    if rows and "speaker" not in columns:
        spare = [
            n for n, one in enumerate(rows[0][1]) if n not in columns.values() and one and not NUMBER.fullmatch(one)
        ]
        if spare:
            log.warning(f"{path} has no column named speaker, so all of its rows count as one person.")
    for place, cells in rows:
        cell = {role: cell_at(cells, column) for role, column in columns.items()}
        start = seconds_in(cell["start"], place)
        end = seconds_in(cell["end"], place) if "end" in cell else start + seconds_in(cell["duration"], place)
        yield place, Segment(start, end, cell.get("speaker", ""))
