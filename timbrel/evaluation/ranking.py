"""Who is better than whom, as far as the sentences can tell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from timbrel.evaluation.bootstrap import Draws, Estimate
from timbrel.evaluation.columns import COLUMNS, HEADLINE

Figures = Mapping[str, Mapping[str, Draws]]  # by system and key; absent where there is no figure
# Systems are timed one after another, so a machine's drift would pass for a difference.
_NOT_COMPARED = ("rtf",)


@dataclass(frozen=True)
class Difference:
    first: str
    second: str
    figure: str
    estimate: Estimate  # first minus second
    better: str | None  # None is a tie


def advantage(figures: Figures, first: str, second: str, key: str) -> int:
    """1 if the first is surely better, -1 if surely worse, and 0 for a tie or where either lacks the figure."""
    if key not in figures[first] or key not in figures[second]:
        return 0
    return (figures[first][key] - figures[second][key]).sign() * COLUMNS[key].better


def differences(figures: Figures, names: Sequence[str]) -> list[Difference]:
    return [
        Difference(
            first,
            second,
            key,
            (figures[first][key] - figures[second][key]).estimate(),
            {1: first, -1: second}.get(advantage(figures, first, second, key)),
        )
        for first, second in combinations(names, 2)
        for key in COLUMNS
        if key in figures[first] and key in figures[second] and key not in _NOT_COMPARED
    ]


def beats(figures: Figures, first: str, second: str) -> bool:
    """Surely better in a headline figure, and surely worse in none. No weights trade one against another."""
    outcomes = {advantage(figures, first, second, key) for key in HEADLINE}
    return 1 in outcomes and -1 not in outcomes


def ranks(figures: Figures, names: Sequence[str]) -> dict[str, int]:
    """Rank 1 goes to all that nobody beats, rank 2 to all that only those beat, and so on."""
    ranked: dict[str, int] = {}
    while left := [name for name in names if name not in ranked]:
        defeats = {name: sum(beats(figures, other, name) for other in left) for name in left}
        rank = max(ranked.values(), default=0) + 1
        ranked |= {name: rank for name in left if defeats[name] == min(defeats.values())}  # above 0 only in a cycle
    return ranked


def leaders(figures: Figures, names: Sequence[str]) -> dict[str, list[str]]:
    """For each figure, the best and then those that tie with it."""
    found = {}
    for key, column in COLUMNS.items():
        means = {name: figures[name][key].mean * column.better for name in names if key in figures[name]}
        if len(means) > 1 and key not in _NOT_COMPARED:
            in_order = sorted(means, key=means.__getitem__, reverse=True)
            found[key] = [name for name in in_order if advantage(figures, in_order[0], name, key) < 1]
    return found
