"""Files of times as lines, and as tables that tools write and people type."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from statistics import median_low
from typing import NamedTuple, TypeVar

from dataset.layouts.columns import OTHER_TIME, seconds_in
from dataset.layouts.tables import Headings, Row, cells_of, plain_heading, quoted_row
from util.errors import TimbrelError
from util.text import text_blocks

T = TypeVar("T")
MOST_SEGMENTS = 100_000
_MOST_CHARACTERS, _MOST_LINES, _LONGEST_LINE, _MOST_TITLE_LINES = 100_000_000, 2_000_000, 10_000, 50
NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,:]*([eE][-+]?\d+)?")
_INVISIBLE = re.compile("[\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\ufeff\x1a]")
# Neither a spreadsheet's #VALUE! or ####, nor a row of the speaker #1, is a comment.
_COMMENT = re.compile(r"\s*#(?![,;\t]|N/A|[A-Z/0]+[!?]|#+\s*[,;\t]|\d+( \w+)?([,;\t] ?\d[\d.:]*){2})")
_TIME_IN_TITLE = re.compile(r"^\W*\d+(?![\d/-]*\d)|\d[:.,]\d|\d\W+\d|[,;\t|]\s*\d")
DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d)?)?|\d\d?[./]\d\d?[./]\d{4}")
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_OTHER_UNIT = re.compile(r"\b(ms|midi|st|semitones?|cents?|mel|frames?|samples?)\b", re.I)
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
    """The text of a file, which is refused as soon as it passes a limit."""
    blocks, characters, lines = [], 0, 0
    for block in text_blocks(path):
        characters, lines = characters + len(block), lines + block.count("\n")
        if characters > _MOST_CHARACTERS or lines > _MOST_LINES:
            raise TimbrelError(
                f"{path} is larger than a file of times may be ({_MOST_LINES:,} lines or 100 MB). "
                "Is it the right file? If so, divide it and the recording."
            )
        blocks.append(block if block.isascii() else _INVISIBLE.sub("", block))
    return "".join(blocks)


def lines_of(path: Path, text: str) -> list[str]:
    lines = text.split("\n")
    if len(longest := max(lines, key=len)) > _LONGEST_LINE:
        raise TimbrelError(
            f"{path}, line {lines.index(longest) + 1}: it has over {_LONGEST_LINE:,} characters. Is it the right file?"
        )
    return lines


def undoubled(lines: Sequence[str]) -> Sequence[str]:
    """Without the blank line after each, which is how the line end CR CR LF is read."""
    return lines if any(lines[1::2]) else lines[::2]


def within_limit(path: Path, segments: Iterable[T]) -> list[T]:
    """All of `segments`, of which no more are read than it takes to find that they are too many."""
    if len(found := list(islice(segments, MOST_SEGMENTS + 1))) > MOST_SEGMENTS:
        raise TimbrelError(f"{path} has more than {MOST_SEGMENTS:,} segments. Divide it and the recording.")
    return found


def in_seconds(
    rows: Sequence[Written], has_durations: bool = False, is_whisper: bool = False, is_in_seconds: bool = False
) -> list[Timed]:
    """The rows with their times read. Whisper's tables count milliseconds; other doubtful numbers are refused."""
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
                f"{marked[0][0]}: '{marked[0][1]}' may have a decimal mark or a thousands separator. "
                "Write times without thousands separators, or all with their decimals."
            )
    lengths = [one.end - one.start for one in found]
    if lengths and not is_in_seconds and all(cell.isdecimal() for _, cell in cells) and median_low(lengths) >= 100:
        if is_whisper:
            return [one._replace(start=one.start / 1000, end=one.end / 1000) for one in found]
        if (longest := max(lengths)) >= 1000:
            raise TimbrelError(
                f"{found[lengths.index(longest)].place}: a length of {longest:.0f} may be milliseconds or samples. "
                "Give times in seconds with a decimal mark, as 1500.0, or as 25:00."
            )
    return found


def has_content(line: str) -> bool:
    """Whether a line is more than a comment, a rule or empty cells."""
    return bool(line.strip(' \xa0\t,;|"-=:')) and not _COMMENT.match(line)


def check_title(path: Path, lines: Sequence[str], is_named_first: bool) -> None:
    """Refuse to pass over the first `lines` of a file if one may be a mistyped row, or gives the rows' unit."""
    for number, line in enumerate(lines, 1):
        rest = DATE.sub("", line).strip()
        if (unit := _STATED_UNIT.search(line)) and not has_content(line):
            raise TimbrelError(f"{path}, line {number}: this comment says '{unit[0]}'. Give seconds, and any F0 in Hz.")
        if has_content(line) and (_TIME_IN_TITLE.search(rest) or (is_named_first and rest[-1:].isdecimal())):
            raise TimbrelError(
                f"{path}, line {number}: it looks like a row, but its times cannot be read. Write them as seconds or "
                "as 1:15.5, or put # before a title."
            )


@dataclass(frozen=True)
class TimeTable:
    """A table with its header, if it has one. The separator is a space where the columns are only typed apart."""

    path: Path
    lines: Sequence[str]
    separator: str
    first: int  # the index of the line below the header, or else of the first row
    header: Sequence[str] = ()

    @classmethod
    def with_header(cls, path: Path, lines: Sequence[str], roles: Mapping[str, Headings]) -> "TimeTable | None":
        """The header is the line above the rows that names the most `roles`."""
        found = []
        for index, line in enumerate(lines[:_MOST_TITLE_LINES]):
            if has_content(line) and _holds_numbers(line, 2):
                break
            for separator in "\t;|, ":
                table = cls(path, lines, separator, index + 1, _split(line, separator))
                named = table.named(roles)
                if not has_content(line):  # NumPy writes its header as a comment
                    table = cls(path, lines, separator, index + 1, _split(line.lstrip("# "), separator))
                    named = table.named(roles)
                times = sum(bool(OTHER_TIME.fullmatch(plain_heading(one))) for one in table.header)
                # Typed apart, any sentence has several cells, and a header is mostly known words.
                least = max(2, len(table.header) / 2) if separator == " " or not has_content(line) else 1
                if len(table.header) > 1 and len(named) + times >= least and table._has_row_below():
                    found.append((len(named), separator != " ", index, table))
        if not found:
            return None
        table = max(found, key=lambda one: one[:3])[3]
        return table if table._is_header(roles) else None

    @classmethod
    def without_header(cls, path: Path, lines: Sequence[str], least: int, separators: str) -> "TimeTable | None":
        """The rows begin at the first line that has `least` numbers as cells. None if no line at the top has."""
        top = ((index, line) for index, line in enumerate(lines) if has_content(line))
        for index, line in islice(top, _MOST_TITLE_LINES):
            for separator in separators:
                cells = _split(line, separator)
                if len(cells) > 1 and _count_numbers(cells) >= least and not _has_decimal_commas(line, separator):
                    return cls(path, lines, separator, index)
        return None

    def named(self, roles: Mapping[str, Headings]) -> dict[str, list[int]]:
        """The columns that each role may have, by their headings."""
        plain, places = list(map(plain_heading, self.header)), {}
        for role, known in roles.items():
            for wanted in ({*map(plain_heading, names)} for names in (known.usual, known.others)):
                if role not in places and (columns := [n for n, one in enumerate(plain) if one in wanted]):
                    places[role] = columns
        return places

    def columns(self, roles: Mapping[str, Headings], needed: Sequence[str], example: str) -> dict[str, int]:
        """The column of each role that the header names, among which are those `needed`."""
        named, place = self.named(roles), self.place(self.first)
        if named.keys() >= {*needed}:
            for role, columns in named.items():
                if len(columns) > 1:
                    first, second = (self.header[column] for column in columns[:2])
                    raise TimbrelError(f"{place}: both '{first}' and '{second}' could be the {role}. Rename one.")
            return {role: columns[0] for role, columns in named.items()}
        for heading in self.header:
            if OTHER_TIME.fullmatch(plain := plain_heading(heading)) and not plain.endswith("time"):
                raise TimbrelError(f"{place}: the column '{heading}' is not in seconds. Give {example}.")
        raise TimbrelError(f"{place}: this header needs the columns {example}.")

    def rows(self) -> Iterator[Row]:
        """Without blank lines, comments, and the header where it is repeated."""
        index = self.first
        while index < len(self.lines):
            line, taken = self.lines[index], 1
            if has_content(line):
                cells = _split(line, self.separator, len(self.header))
                if '"' in line and self.separator != " ":
                    whole, more = quoted_row(self.lines, index, self.separator)
                    # A typed quotation may span several rows, and must not swallow them.
                    if more and not any(_count_numbers(one.split(self.separator)) > 1 for one in more):
                        cells, taken = [cell.strip() for cell in whole], 1 + len(more)
                if cells != self.header:
                    yield Row(index + 1, cells)
            index += taken

    def check_unnamed(self, example: str) -> None:
        """Refuse to pass over a mistyped row above the first, or a header in words that are not known."""
        check_title(self.path, self.lines[: self.first], is_named_first=self.lines[self.first][:1].isalpha())
        for index in [n for n in range(self.first) if has_content(self.lines[n])][-1:]:
            above, first = (_split(self.lines[n], self.separator) for n in (index, self.first))
            is_alike = self.separator != " " and all(above) and len(above) == len(first)
            if is_alike or _OTHER_UNIT.search(self.lines[index].replace("_", " ")):
                raise TimbrelError(f"{self.place(index + 1)}: this header needs the columns {example}.")

    def check_width(self, row: Row, width: int, may_be_short: bool) -> None:
        """An unquoted separator in a cell moves every cell after it into another column."""
        if len(row.cells) != width and (not may_be_short or any(row.cells[width:])):
            advice = "Separate the columns with commas or tabs."
            if self.separator != " ":
                advice = f"Give each column a cell, and put double quotes around one that contains {self.separator!r}."
            raise TimbrelError(
                f"{self.place(row.line)}: it has {len(row.cells)} cells, and the "
                f"{'header' if self.header else 'first row'} {width}. {advice}"
            )

    def place(self, line: int) -> str:
        return f"{self.path}, line {line}"

    def _has_row_below(self) -> bool:
        below = islice(filter(has_content, islice(self.lines, self.first, None)), 1)
        return self.separator == " " or all(self.separator in line for line in below)

    def _is_header(self, roles: Mapping[str, Headings]) -> bool:
        """One known word may be a title's, or the name in a mistyped row."""
        return len(self.named(roles)) > 1 or (all(self.header[1:]) and not _count_numbers(self.header))


def _split(line: str, separator: str, width: int = 0) -> list[str]:
    if separator == "|":
        line = line.strip().strip("|") if line.lstrip().startswith("|") else line  # Markdown
    if separator != " ":
        return cells_of(line, separator)
    aligned = re.split(r"\s{2,}|\t", line.strip())
    return aligned if len(aligned) == width else re.findall(r"\S+(?: [(\[]\w+[)\]])?", line)


def _count_numbers(cells: Iterable[str]) -> int:
    return sum(bool(NUMBER.fullmatch(cell.strip())) for cell in cells)


def _holds_numbers(line: str, least: int) -> bool:
    return any(_count_numbers(cells_of(line, separator)) >= least for separator in "\t;|,")


def _has_decimal_commas(line: str, separator: str) -> bool:
    """As in `1,5 3,25 Anna`, where the spaces separate."""
    typed = re.search(r"\d,\d+ ?(?: |-|\u2013|to) ?\d", line) and _count_numbers(line.replace("-", " ").split()) > 1
    return separator == "," and bool(typed)
