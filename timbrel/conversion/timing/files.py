"""Files of times: segments (Audacity labels, RTTM, SRT, WebVTT, CSV) and F0 curves."""

import csv
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dataset.layouts.columns import OTHER_TIME, ROLES, seconds_in
from dataset.layouts.tables import cell_at, plain_heading
from util.errors import TimbrelError
from util.log import log
from util.text import nfc, read_text

_MOST_BYTES = 100_000_000
_NUMBER = re.compile(r"[-+]?[\d.,:]*\d[\d.,:]*([eE][-+]?\d+)?")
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
_CURVE_HEADINGS = {
    "time": ("time", "t", "time_s", "time_sec", "time_seconds", "seconds", "sec", "timestamp"),
    "f0": ("f0", "f0_hz", "hz", "pitch", "pitch_hz", "freq", "frequency", "frequency_hz"),
}
_UNVOICED = ("", "nan", "--undefined--", "na", "none")
_F0_LIMITS = (30.0, 2100.0)
_LONGEST_STEP = 0.25  # seconds between two points of a curve, past which a regular track has a gap
_TRACKER_STEP = 0.06


class Segment(NamedTuple):
    start: float
    end: float
    label: str


def time_of(given: object, name: str) -> float:
    return seconds_in(str(given).strip(), name)


def read_segments(path: Path, names: Collection[str] = ()) -> list[Segment]:
    """The format is told by the contents. In subtitles, these `names` are sure to be speakers."""
    lines = _lines(path)
    if any(_CUE.match(line) for line in lines):
        found = list(_cues(path, lines, names))
    elif any(
        line.upper().split()[:1] == ["SPEAKER"] and len(line.split()) >= 8 and _NUMBER.fullmatch(line.split()[3])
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
    columns, rows = _rows(path, ["" if line.startswith("\\") else line for line in lines], _SEGMENT_HEADINGS, 3)
    if rows and not columns:
        first = rows[0][1]
        if sum(bool(_NUMBER.fullmatch(one)) for one in first) > 2 and (any(first[3:]) or not first[2].isdecimal()):
            raise TimbrelError(
                f"{rows[0][0]}: it has more columns of numbers than start and end. Add a header to name them."
            )
        is_named_first = not _NUMBER.fullmatch(first[0])
        columns = {"speaker": 0, "start": 1, "end": 2} if is_named_first else {"start": 0, "end": 1, "speaker": 2}
    if rows and not ("start" in columns and columns.keys() & {"end", "duration"}):
        raise TimbrelError(f"{path}: its header needs the columns start and end, in seconds, and may have speaker.")
    if rows and "speaker" not in columns:
        spare = [
            n for n, one in enumerate(rows[0][1]) if n not in columns.values() and one and not _NUMBER.fullmatch(one)
        ]
        if spare:
            log.warning(f"{path} has no column named speaker, so all of its rows count as one person.")
    for place, cells in rows:
        cell = {role: cell_at(cells, column) for role, column in columns.items()}
        start = seconds_in(cell["start"], place)
        end = seconds_in(cell["end"], place) if "end" in cell else start + seconds_in(cell["duration"], place)
        yield place, Segment(start, end, cell.get("speaker", ""))


@dataclass(frozen=True, eq=False)
class F0Curve:
    seconds: np.ndarray
    log_hz: np.ndarray  # NaN where it leaves the pitch as it is

    @classmethod
    def read(cls, path: Path) -> "F0Curve":
        lines = _lines(path)
        if any('"PitchTier"' in line for line in lines[:2]):  # Praat's, in any of its three text forms
            numbers = [
                word for line in lines[2:] for word in line.split() if _NUMBER.fullmatch(word) and ":" not in word
            ][3:]
            lines = [f"{time}\t{hz}" for time, hz in zip(numbers[::2], numbers[1::2], strict=False)]
        columns, rows = _rows(path, lines, _CURVE_HEADINGS, 2)
        if len(rows) < 2 or len(columns) == 1:
            raise TimbrelError(f"{path} is no F0 curve. It needs two or more rows, each of a time in seconds and Hz.")
        points: list[tuple[float, float]] = []
        for place, cells in rows:
            time, text = seconds_in(cell_at(cells, columns.get("time", 0)), place), cell_at(cells, columns.get("f0", 1))
            if points and time <= points[-1][0]:
                raise TimbrelError(f"{place}: the times must rise, but {time:g} s follows {points[-1][0]:g} s.")
            points.append((time, _log_hz(text, place)))
        seconds, log_hz = np.array(points).T
        if len(hz := np.exp(log_hz[~np.isnan(log_hz)])) and hz.max() < 100:
            log.warning(f"Every F0 in {path} is below 100 Hz. If these are MIDI notes, convert them to Hz.")
        return cls(seconds, log_hz)

    def applied(self, hz: np.ndarray, times: np.ndarray) -> np.ndarray:
        """A contour (T,) at `times`, replaced wherever the curve has a pitch."""
        wanted = np.interp(times, self.seconds, self.log_hz, math.nan, math.nan)
        steps = np.diff(self.seconds)
        if np.median(steps) < _TRACKER_STEP:  # a tracker's, which may leave out its unvoiced frames
            wanted[steps[(np.searchsorted(self.seconds, times) - 1).clip(0, len(steps) - 1)] > _LONGEST_STEP] = math.nan
        return np.where(np.isnan(wanted), hz, np.exp(wanted))


def _log_hz(text: str, place: str) -> float:
    try:
        hz = 0.0 if text.lower() in _UNVOICED else float(text.replace(",", "."))
    except ValueError:
        hz = math.inf
    if hz > 0 and not _F0_LIMITS[0] <= hz <= _F0_LIMITS[1]:
        raise TimbrelError(
            f"{place}: '{text}' is no F0. Write Hz from {_F0_LIMITS[0]:g} to {_F0_LIMITS[1]:g}, or 0 for none."
        )
    return math.log(hz) if hz > 0 else math.nan


def _lines(path: Path) -> list[str]:
    if path.is_file() and path.stat().st_size > _MOST_BYTES:
        raise TimbrelError(f"{path} is larger than a file of times may be (100 MB). Is it the right file?")
    return read_text(path).split("\n")


def _rows(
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
    kept = [
        (n, line) for n, line in enumerate(lines, 1) if line.strip(' \t,;|"') and not re.match(r"\s*#(?![,;\t])", line)
    ]
    starts = (
        (index, separator)
        for index, (_, line) in enumerate(kept)
        for separator in "\t;|, "
        if separator in line.strip()
        and sum(bool(_NUMBER.fullmatch(one)) for one in split(line, separator)) >= least_cells - 1
    )
    first, separator = next(starts, (0, ""))
    if not separator:
        return {}, []
    columns: dict[str, int] = {}
    for number, line in kept[:first]:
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
        if not found and any(map(_NUMBER.fullmatch, split(line, separator)[:1])):
            raise TimbrelError(f"{path}, line {number}: it begins like a row, but lacks a number. Mend or remove it.")
        columns = found if len(plain) > 1 and len(found) >= len(columns) else columns
    rows = [(f"{path}, line {number}", split(line, separator)) for number, line in kept[first:]]
    above = split(kept[first - 1][1], separator) if first and separator != " " else []
    if not columns and all(above) and len(above) == len(rows[0][1]):
        raise TimbrelError(
            f"{path}, line {kept[first - 1][0]}: name this header's columns {' and '.join(list(headings)[:2])}."
        )
    return columns, rows
