"""What all files of times share: limits on their size, the unit of their times, and their tables."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path
from statistics import median_low
from typing import NamedTuple, TypeVar

from util.errors import TimbrelError
from util.tables import Roles, Table, cells_of
from util.text import read_text, seconds_in

T = TypeVar("T")
MOST_SEGMENTS, LONGEST_LINE = 100_000, 10_000
_MOST_LINES, _MOST_BYTES = 2_000_000, 100_000_000
NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,:]*([eE][-+]?\d+)?")
DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?|\d\d?[./]\d\d?[./]\d{4}")
_INVISIBLE = re.compile("[\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\x1a]")
# Neither a spreadsheet's #VALUE! or ####, nor a row of the speaker #1, is a comment.
_COMMENT = re.compile(r"\s*#(?![,;\t]|N/A|[A-Z/0]+[!?]|#+\s*[,;\t]|\d+( \w+)?([,;\t] ?\d[\d.:]*){2})")
_TIME_IN_TITLE = re.compile(r"^\W*\d+(?![\d/-]*\d)|\d[:.,]\d|\d\W+\d|[,;\t|]\s*\d")
_DECIMAL_COMMAS = re.compile(r"\d,\d+ ?(?: |-|\u2013|to) ?\d")  # as in `1,5 3,25 Anna`
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_OTHER_UNIT = re.compile(r"\b((?-i:ms|MS|st|mel)|midi|semitones?|cents?|frames?|samples?)\b", re.I)
_STATED_UNIT = re.compile(  # but not "hop 10 ms" or "Ms Lee"
    r"(?<![\d.])(?<!\d )(?<![a-z])((?-i:ms)|msec|milliseconds|midi|semitones|in (minutes|samples|frames))\b", re.I
)

Written = tuple[str, str, str, str]  # a row's place, start, end or duration, and label, as the file has them


class Timed(NamedTuple):
    """A label or some words with their times in seconds, and their place in the file for messages."""

    place: str
    start: float
    end: float
    text: str


def read_timing_text(path: Path) -> str:
    """Read a file of times within the limits on its size, without invisible formatting characters."""
    return _INVISIBLE.sub("", read_text(path, _MOST_LINES, _MOST_BYTES))


def undoubled(lines: Sequence[str]) -> Sequence[str]:
    """Remove the blank line after each line, which is how the line end CR CR LF is read."""
    return lines if any(lines[1::2]) else lines[::2]


def within_limit(path: Path, segments: Iterable[T]) -> list[T]:
    """Return all of `segments`, but stop reading them as soon as they are too many."""
    if len(found := list(islice(segments, MOST_SEGMENTS + 1))) > MOST_SEGMENTS:
        raise TimbrelError(f"{path} has more than {MOST_SEGMENTS:,} segments.", "Divide it and the recording.")
    return found


def in_seconds(
    rows: Sequence[Written], has_durations: bool = False, is_whisper: bool = False, is_in_seconds: bool = False
) -> list[Timed]:
    """Parse the rows' times. Whisper's tables count milliseconds, and other doubtful numbers are refused."""
    found = []
    for place, start, end, label in rows:
        first, last = seconds_in(start, place), seconds_in(end, place)
        found.append(Timed(place, first, first + last if has_durations else last, label))
    cells = [(place, cell) for place, *times, _ in rows for cell in times]
    for mark in ".,":
        marked = [(place, cell) for place, cell in cells if mark in cell]
        rest = [seconds_in(cell, place) for place, cell in cells if mark not in cell]
        if marked and all(_GROUPED.fullmatch(cell) for _, cell in marked) and 100 <= max(rest, default=0) < 1000:
            raise TimbrelError(
                f"{marked[0][0]}: '{marked[0][1]}' may have a decimal mark or a thousands separator.",
                "Write times without thousands separators, or all with their decimals.",
            )
    lengths = [one.end - one.start for one in found]
    if lengths and not is_in_seconds and all(cell.isdecimal() for _, cell in cells) and median_low(lengths) >= 100:
        if is_whisper:
            return [one._replace(start=one.start / 1000, end=one.end / 1000) for one in found]
        if (longest := max(lengths)) >= 1000:
            raise TimbrelError(
                f"{found[lengths.index(longest)].place}: a length of {longest:.0f} may be milliseconds or samples.",
                "Give times in seconds with a decimal mark, as 1500.0, or as 25:00.",
            )
    return found


class TimeTable(Table):
    """A table of times. A line is a row if at least `numbers` of its cells are numbers, or if it `is_typed` as one.

    `wanted` describes the columns that a header must have, for messages.
    """

    separators = "\t;|, "

    def __init__(
        self, path: Path, lines: Sequence[str], roles: Roles, numbers: int, is_typed: Callable[[str], bool], wanted: str
    ) -> None:
        self._numbers, self._is_typed, self._wanted = numbers, is_typed, wanted
        super().__init__(path, lines, roles)

    def separator_of(self, line: str) -> str | None:
        has_decimal_commas = _DECIMAL_COMMAS.search(line) and count_numbers(line.replace("-", " ").split()) > 1
        for separator in "\t;|" if has_decimal_commas else "\t;|,":
            if separator in line and count_numbers(cells_of(line, separator)) >= self._numbers:
                return separator
        return " " if self._is_typed(line) else None

    def is_comment(self, line: str) -> bool:
        return bool(_COMMENT.match(line))

    def may_be_title(self, line: str) -> bool:
        return not self.has_content(line) or all(count_numbers(cells_of(line, one)) < 2 for one in "\t;|,")

    def columns(self, *needed: str) -> dict[str, int]:
        """Return the column of each role that the header names, which must include those `needed`."""
        named = self.named(self.header)
        others = named.pop("other unit", [])
        if named.keys() >= {*needed}:
            return {role: self.only_column(role, columns) for role, columns in named.items()}
        if others:
            raise TimbrelError(
                f"{self.place(self.first)}: the column '{self.header[others[0]]}' is not in seconds.",
                f"Give {self._wanted}.",
            )
        raise TimbrelError(f"{self.place(self.first)}: this header needs the columns {self._wanted}.")

    def check_title(self) -> None:
        """Refuse to pass over a line that may be a mistyped row or an unknown header, or that gives another unit."""
        title, first = (self.lines[: self.first], self.lines[self.first]) if self.has_rows else (self.lines, "")
        for number, line in enumerate(title, 1):
            place, rest = self.place(number), DATE.sub("", line).strip()
            if not self.has_content(line):
                if unit := _STATED_UNIT.search(line):
                    raise TimbrelError(f"{place}: this comment says '{unit[0]}'.", "Give seconds, and any F0 in Hz.")
            elif _TIME_IN_TITLE.search(rest) or (first[:1].isalpha() and rest[-1:].isdecimal()):
                raise TimbrelError(
                    f"{place}: it looks like a row, but its times cannot be read.",
                    "Write them as seconds or as 1:15.5, or put # before a title.",
                )
        for number, line in [one for one in enumerate(title, 1) if first and self.has_content(one[1])][-1:]:
            above, below = (list(filter(None, self.split(one))) for one in (line, first))
            is_alike = self.separator != " " and len(above) > 1 and (len(above) >= len(below) or self.named(above))
            if is_alike or _OTHER_UNIT.search(line.replace("_", " ")):
                raise TimbrelError(f"{self.place(number)}: this header needs the columns {self._wanted}.")


def count_numbers(cells: Iterable[str]) -> int:
    return sum(bool(NUMBER.fullmatch(cell)) for cell in cells)
