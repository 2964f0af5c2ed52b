"""Who is better than whom, as far as the sentences can tell."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

from timbrel.evaluation.bootstrap import Estimate, Figures
from timbrel.evaluation.columns import COLUMNS, HEADLINE

Outcome = Literal["first", "second", "tie", "too few"]
_OUTCOMES: dict[int | None, Outcome] = {1: "first", -1: "second", 0: "tie", None: "too few"}
# Systems are timed one after another, so a machine's drift would pass for a difference.
_NOT_COMPARED = ("rtf",)
_WITHOUT_LEADER = (*_NOT_COMPARED, "leakage")  # noise would have the least


@dataclass(frozen=True)
class Difference:
    first: str
    second: str
    figure: str
    estimate: Estimate  # first minus second
    better: Outcome


def advantage(figures: Figures, first: str, second: str, key: str) -> int | None:
    """1 if the first is surely better, -1 if surely worse, 0 for a tie, and None with too little to go on."""
    difference = figures.difference(first, second, key)
    return None if difference is None else (difference * COLUMNS[key].better).sign()


def differences(figures: Figures, names: Sequence[str]) -> list[Difference]:
    return [
        Difference(first, second, key, difference.estimate(), _OUTCOMES[advantage(figures, first, second, key)])
        for first, second in combinations(names, 2)
        for key in COLUMNS
        if key not in _NOT_COMPARED and (difference := figures.difference(first, second, key))
    ]


def beats(figures: Figures, first: str, second: str) -> bool:
    """Surely better in a headline figure, and surely worse in none. No weights trade one against another."""
    outcomes = {advantage(figures, first, second, key) for key in HEADLINE}
    return 1 in outcomes and -1 not in outcomes


def ranks(figures: Figures, names: Sequence[str]) -> dict[str, int]:
    """Rank 1 for all that nobody beats, rank 2 for all that only those beat, and so on. Empty if nothing can tell."""
    ranked: dict[str, int] = {}
    if all(advantage(figures, *two, key) is None for two in combinations(names, 2) for key in HEADLINE):
        return ranked
    while left := [name for name in names if name not in ranked]:
        defeats = {name: sum(beats(figures, other, name) for other in left) for name in left}
        rank = max(ranked.values(), default=0) + 1
        ranked |= {name: rank for name in left if defeats[name] == min(defeats.values())}  # above 0 only in a cycle
    return ranked


def leaders(figures: Figures, names: Sequence[str]) -> dict[str, list[str]]:
    """For each figure, the best and then those that tie with it."""
    found = {}
    for key, column in COLUMNS.items():
        means = {name: draws.mean * column.better for name in names if (draws := figures.of(name, key))}
        if len(means) > 1 and key not in _WITHOUT_LEADER:
            best, *rest = sorted(means, key=means.__getitem__, reverse=True)
            outcomes = {name: advantage(figures, best, name, key) for name in rest}
            if any(outcome is not None for outcome in outcomes.values()):
                found[key] = [best, *(name for name in rest if outcomes[name] in (0, -1))]
    return found
