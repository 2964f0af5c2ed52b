"""Deciding which stretches of a recording are converted, and to whom."""

import math
import os
from collections.abc import Collection, Iterable, Mapping
from itertools import pairwise
from typing import TypeVar

from timbrel.conversion.timing.attribution import MOST_LABELS, plain_name
from timbrel.conversion.timing.segments import Segment, read_segments
from util.errors import TimbrelError, name_choices, name_few
from util.files import user_path
from util.log import log
from util.text import seconds_in

T = TypeVar("T")
_SHORT_GAP_SECONDS = 0.3  # between subtitles or a diariser's turns, where the real voice would be heard


def cast_segments(
    path: str | os.PathLike[str] | None,
    start: object,
    end: object,
    mapped: Mapping[str, T],
    speakers: Collection[str],
    has_default: bool,
) -> tuple[list[Segment] | None, dict[str, T | str | None]]:
    """Return the turns to convert (None for everything), and each label's target (None for the default one).

    A label that names no target goes to the default if the user `has_default`, or if no label names one.
    """
    first, last = time_range(start, end)
    if path is None:
        if mapped:
            raise TimbrelError("--map gives voices to the labels of --segments. Add that file, or use --only.")
        return None if start is None and end is None else [Segment(first, last, "")], {"": None}

    segments, spelt = read_segments(user_path(path), [*speakers, *mapped]), dict[str, str]()
    known = {plain_name(name): name for name in speakers}
    # Two speakers' names may differ in case alone.
    labels = [
        one.label if one.label in speakers else spelt.setdefault(plain_name(one.label), one.label) for one in segments
    ]
    targets: dict[str, T | str | None] = {
        label: label if label in speakers else known[plain_name(label)]
        for label in labels
        if plain_name(label) in known
    }
    for name, target in mapped.items():
        if not (named := [label for label in set(labels) if plain_name(label) == plain_name(name)]):
            raise TimbrelError(f"--map: {path} has no label '{name}'. {name_choices(name, set(labels))}")
        targets |= dict.fromkeys(named, target)
    others = set(labels).difference(targets)
    if has_default or not targets:
        if len(others) > MOST_LABELS:
            labels, others = ["" if label in others else label for label in labels], {""}
        targets |= dict.fromkeys(sorted(others))
    elif others:
        left = name_few([repr(one) if one else "what has no label" for one in others])
        log.warning(f"Leaving {left} unconverted. --map LABEL=VOICE gives a label a voice.")
    labelled = (one._replace(label=label) for one, label in zip(segments, labels, strict=True))
    if not (turns := converted_turns(labelled, targets, first, last)):
        raise TimbrelError(f"No segment of {path} that has a voice lies between --start and --end.")
    return turns, {label: targets[label] for label in dict.fromkeys(turn.label for turn in turns)}


def time_range(start: object, end: object) -> tuple[float, float]:
    first = 0.0 if start is None else seconds_in(str(start).strip(), "start")
    last = math.inf if end is None else seconds_in(str(end).strip(), "end")
    if last <= first:
        raise TimbrelError(f"The end, at {last:g} s, must come after the start, at {first:g} s.")
    return first, last


def converted_turns(segments: Iterable[Segment], labels: Collection[str], first: float, last: float) -> list[Segment]:
    """List the turns of these `labels` between two times in seconds, in order and without overlaps."""
    within = (Segment(max(one.start, first), min(one.end, last), one.label) for one in segments)
    in_turn = _in_turn([one for one in within if one.end > one.start], labels)
    return [turn for turn in _bridged(in_turn) if turn.label in labels]


def _in_turn(segments: Iterable[Segment], converted: Collection[str]) -> list[Segment]:
    """Remove overlaps. The later segment speaks, but never an unconverted one over a voice that must not be heard."""
    waiting = sorted(segments, key=lambda one: (-one.start, one.end))
    times = sorted({time for one in waiting for time in one[:2]})
    changed, kept, turns = list[Segment](), list[Segment](), list[Segment]()
    for start, end in pairwise(times):
        while waiting and waiting[-1].start <= start:
            (changed if waiting[-1].label in converted else kept).append(waiting.pop())
        for begun in changed, kept:
            while begun and begun[-1].end <= start:
                begun.pop()
        if begun := changed or kept:
            turns.append(Segment(start, end, begun[-1].label))
    return turns


def _bridged(turns: Iterable[Segment]) -> list[Segment]:
    """Join neighbouring turns that have the same label and only a short gap between them."""
    joined: list[Segment] = []
    for turn in turns:
        goes_on = joined and joined[-1].label == turn.label and turn.start - joined[-1].end < _SHORT_GAP_SECONDS
        joined.append(turn._replace(start=joined.pop().start) if goes_on else turn)
    return joined
