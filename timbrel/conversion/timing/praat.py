"""Reading Praat's text files: a TextGrid of segments, which ELAN exports too, and a PitchTier."""

import re
from collections.abc import Collection, Sequence
from itertools import combinations, islice
from pathlib import Path
from typing import NamedTuple

from praatio.utilities.errors import PraatioException
from praatio.utilities.textgrid_io import parseTextgridStr

from timbrel.conversion.timing.attribution import plain_name
from timbrel.conversion.timing.rows import NUMBER, Timed, within_limit
from util.errors import TimbrelError
from util.text import seconds_in

_CLASS = re.compile(r'\s*(?:File type = )?"ooTextFile[^"]*"\s*(?:Object class = )?"(\w+)[^"]*"')
# An interval tier's name, start and end, and then its number of intervals.
_TIER = re.compile(r'"IntervalTier"[^"]*+"(?:[^"]|"")*+"(?:[^\d"]++\S++){2}[^\d"]++(\d+)')
_SPEAKER_TIER = re.compile(r"speakers?|spk|who|turns?|diari[sz]ation")
_MOST_TIERS = 100


class _Tier(NamedTuple):
    place: str
    name: str
    intervals: list[Timed]


def praat_class(text: str) -> str | None:
    """Return the class of the object in a Praat text file, or None for any other file."""
    return found[1] if (found := _CLASS.match(text)) else None


def read_pitch_tier(path: Path, lines: Sequence[str]) -> tuple[float, float, list[tuple[str, str, str]]]:
    """Return the start and end of a PitchTier, and the place, time and F0 of each point.

    All three of its text forms are the same numbers among other words. praatio reads only two, and checks no count.
    """
    words = (
        (f"{path}, line {number}", word)
        for number, line in enumerate(lines, 1)
        for word in line.partition("!")[0].replace("=", " ").split()
    )
    numbers = [(place, word) for place, word in words if NUMBER.fullmatch(word) or word == "--undefined--"]
    if len(numbers) < 3 or not numbers[2][1].isdecimal():
        raise TimbrelError(f"{path}, line {len(lines)}: the PitchTier lacks its start, end or number of points.")
    start, end, (place, count), *points = numbers
    if len(points) != 2 * float(count):
        raise TimbrelError(
            f"{place}: it declares {count} points, and holds {len(points) / 2:g}. Save it from Praat again."
        )
    pairs = [(place, time, hz) for (_, time), (place, hz) in zip(points[::2], points[1::2], strict=True)]
    return 0 if start[1].startswith("-") else seconds_in(start[1], start[0]), seconds_in(end[1], end[0]), pairs


def read_text_grid(path: Path, text: str, names: Collection[str]) -> list[Timed]:
    """Read the labels from the tier named speaker, or from an only tier. Otherwise each tier is one speaker."""
    tiers = _tiers(path, text)
    tiers = [tier for tier in tiers if _SPEAKER_TIER.fullmatch(plain_name(tier.name))] or tiers
    if len(tiers) == 1:
        is_own = plain_name(tiers[0].name) in names and not any(
            plain_name(one.text) in names for one in tiers[0].intervals
        )
        if not is_own:
            return tiers[0].intervals
    for one, other in combinations(tiers, 2):
        are_known = {plain_name(one.name), plain_name(other.name)} <= {*names}
        if not are_known and _share_together(one.intervals, other.intervals) > 0.5:
            raise TimbrelError(
                f"{other.place}: the tiers '{one.name}' and '{other.name}' cover the same times, so they may not be "
                "two speakers. Keep one tier for each speaker, or name the tier of their names speaker."
            )
    return [one._replace(text=tier.name) for tier in tiers for one in tier.intervals]


def _tiers(path: Path, text: str) -> list[_Tier]:
    """Read the interval tiers that have text. praatio drops minus signs and accepts a cut file, so both are checked."""
    within_limit(path, re.finditer(r'^(?:\s*text ?= ?)?"[^"]', text, re.MULTILINE))
    if odd := re.search(r"^[ \t]*(?:x(?:min|max) ?= ?)?-0*\.?0*[1-9][\d.]*[ \t]*$", text, re.MULTILINE):
        raise TimbrelError(f"{_place(path, text, odd.start())}: a time is negative. Shift the times to begin at 0.")
    declared, heads = re.search(r"<exists>\D*(\d+)", text), list(islice(_TIER.finditer(text), _MOST_TIERS + 1))
    if len(heads) > _MOST_TIERS:
        raise TimbrelError(f"{path} has more than {_MOST_TIERS} tiers. Keep one for each speaker.")
    damaged = "the TextGrid is cut short or damaged. Save it from Praat again."
    try:
        # praatio reads no exponents, which Praat writes for times near 0.
        plain = re.sub(r"(?<== )\d[\d.]*e-\d+", lambda time: f"{float(time[0]):.9f}", text)
        tiers = parseTextgridStr(plain + "\n", includeEmptyIntervals=True)["tiers"]
    except (PraatioException, ValueError, IndexError) as error:
        raise TimbrelError(f"{_place(path, text, len(text.rstrip()))}: {damaged}") from error
    with_intervals = [tier for tier in tiers if tier["class"] == "IntervalTier"]
    if not declared or float(declared[1]) != len(tiers) or len(heads) != len(with_intervals):
        raise TimbrelError(f"{_place(path, text, declared.end() if declared else 0)}: {damaged}")
    found = []
    for tier, head in zip(with_intervals, heads, strict=True):
        place = _place(path, text, head.end())
        if len(tier["entries"]) != float(head[1]):
            raise TimbrelError(f"{place}: it declares {head[1]} intervals, and holds {len(tier['entries'])}.")
        inside = ((f"{place}, interval {n}", *one) for n, one in enumerate(tier["entries"], 1) if one.label)
        intervals = [Timed(at, seconds_in(start, at), seconds_in(end, at), label) for at, start, end, label in inside]
        found += [_Tier(place, tier["name"], intervals)] if intervals else []
    return found


def _place(path: Path, text: str, offset: int) -> str:
    number = text.count("\n", 0, offset) + 1
    return f"{path}, line {number}"


def _share_together(first: Sequence[Timed], second: Sequence[Timed]) -> float:
    """Return the share of the shorter of two tiers during which the other has text too."""
    together = reached = 0.0
    for one in sorted([*first, *second], key=lambda one: one.start):
        together, reached = together + max(min(one.end, reached) - one.start, 0), max(reached, one.end)
    return together / max(min(sum(one.end - one.start for one in some) for some in (first, second)), 1e-9)
