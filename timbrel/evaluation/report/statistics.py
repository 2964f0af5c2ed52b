"""Means with paired bootstrap intervals, and the ranks that follow from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Literal

import numpy as np

from timbrel.evaluation.folder import SOURCE
from timbrel.evaluation.metrics.columns import COLUMNS, HEADLINE, IMPROVING
from timbrel.evaluation.metrics.speaker import equal_error_rate
from timbrel.evaluation.utterance import Scores

RESAMPLES = 2000
# With fewer, even a win on every sentence happens by chance more than one time in twenty.
FEWEST_SENTENCES_FOR_A_VERDICT = 6
_EER_RESAMPLES_AT_ONCE = 50

Outcome = Literal["first", "second", "tie", "too few"]
OUTCOMES: dict[int | None, Outcome] = {1: "first", -1: "second", 0: "tie", None: "too few"}
# Systems are timed one after another, so a machine's drift would pass for a difference.
_NOT_COMPARED = ("high_band", "rtf")
_FAILURES = {
    "similarity": "it is not measurably nearer to the target than the unconverted source is",
    "wer": "its words are not measurably better than chance",
}
_WITHOUT_LEADER = (*_NOT_COMPARED, "leakage")  # noise would have the lowest leakage


@dataclass(frozen=True)
class Estimate:
    """A mean with its 95% percentile interval, which a single sentence does not have."""

    mean: float
    low: float | None
    high: float | None
    count: int  # conversions


@dataclass(frozen=True, eq=False)
class Draws:
    """A metric's `values` (1 + RESAMPLES,): first on the data itself, and then on each bootstrap resample."""

    values: np.ndarray
    count: int
    sentences: int

    def __add__(self, other: "Draws") -> "Draws":
        return Draws(self.values + other.values, min(self.count, other.count), min(self.sentences, other.sentences))

    def __sub__(self, other: "Draws") -> "Draws":
        return self + other * -1

    def __mul__(self, factor: float) -> "Draws":
        return Draws(self.values * factor, self.count, self.sentences)

    @property
    def mean(self) -> float:
        return float(self.values[0])

    def estimate(self) -> Estimate:
        if self.sentences < 2:
            return Estimate(self.mean, None, None, self.count)
        low, high = np.nanpercentile(self.values[1:], [2.5, 97.5]).tolist()
        return Estimate(self.mean, low, high, self.count)

    def sign(self) -> int | None:
        """Return 1 or -1 if the interval lies above or below zero, else 0, and None with too few sentences."""
        found = self.estimate()
        if found.low is None or found.high is None or self.sentences < FEWEST_SENTENCES_FOR_A_VERDICT:
            return None
        return 1 if found.low > 1e-9 else -1 if found.high < -1e-9 else 0


def resample_weights(clusters: Sequence[int], generator: np.random.Generator) -> np.ndarray:
    """Return how often each item counts (1 + RESAMPLES, N): once in the data, and then in each cluster resample.

    `clusters` numbers each item's cluster, such as its sentence. The items of a cluster are drawn together.
    """
    labels, places = np.unique(clusters, return_inverse=True)
    drawn = generator.multinomial(len(labels), np.full(len(labels), 1 / len(labels)), RESAMPLES)
    return np.vstack([np.ones(len(labels)), drawn])[:, places]


def weighted_means(values: Sequence[float], weights: np.ndarray) -> np.ndarray:
    """Average `values` (N,) with each row of `weights` (R, N). A resample that misses every value gives NaN."""
    with np.errstate(invalid="ignore"):
        return weights @ np.array(values) / weights.sum(axis=1)


class Bootstrap:
    """A paired bootstrap that resamples sentences, since conversions of one sentence are correlated."""

    def __init__(self, sentences: Mapping[int, str]) -> None:
        """`sentences` maps the number of each pair that counts to its sentence."""
        numbers = {sentence: number for number, sentence in enumerate(dict.fromkeys(sentences.values()))}
        self._sentence_of, self.sentences = sentences, len(numbers)
        weights = resample_weights([numbers[one] for one in sentences.values()], np.random.default_rng(0))
        self._weights = dict(zip(sentences, weights.T, strict=True))

    def difference(self, key: str, first: Sequence[Scores], second: Sequence[Scores]) -> Draws | None:
        """Return `first` minus `second` over the pairs where both have the metric, or None if there is none."""
        shared = {one.pair for one in first if _has(one, key)} & {one.pair for one in second if _has(one, key)}
        ours, theirs = (self.draws(key, [one for one in scores if one.pair in shared]) for scores in (first, second))
        return None if ours is None or theirs is None else ours - theirs

    def draws(self, key: str, scores: Sequence[Scores]) -> Draws | None:
        """Return the metric `key` on the data and on each resample, or None if no pair has it."""
        if not (present := [one for one in scores if one.pair in self._weights and _has(one, key)]):
            return None
        times = np.column_stack([self._weights[one.pair] for one in present])
        if key == "eer":
            values = _equal_error_rates(present, times)
        else:
            weights = times * [one.weights.get(key, 1.0) for one in present]
            values = weighted_means([one.values[key] for one in present], weights)
        return Draws(values, len(present), len({self._sentence_of[one.pair] for one in present}))


class GroupStatistics:
    """The bootstrapped metrics of every row, over one group of conversions."""

    def __init__(self, bootstrap: Bootstrap, scores: Mapping[str, Mapping[int, Sequence[Scores]]]) -> None:
        """`scores` are keyed by the row's name, and then by the index of the training seed."""
        self.sentences = bootstrap.sentences
        self._bootstrap, self._scores = bootstrap, scores
        self._differences: dict[tuple[str, str, str], Draws | None] = {}

    def of(self, name: str, key: str) -> Draws | None:
        """Return a row's metric, pooled over its seeds, or None if the row or its metric is absent."""
        draws = _over_seeds([self._bootstrap.draws(key, one) for one in self._scores.get(name, {}).values()])
        return draws and replace(draws, values=np.append(draws.mean, draws.values[1:].clip(*COLUMNS[key].bounds)))

    def difference(self, first: str, second: str, key: str) -> Draws | None:
        """Return `first` minus `second`, paired by seed. A row with one seed is paired with each of the other's."""
        if (first, second, key) not in self._differences:
            ours, theirs = (self._scores.get(name, {}) for name in (first, second))
            matched = [
                self._bootstrap.difference(key, ours[one], theirs[other])
                for one, other in product(ours, theirs)
                if one == other or 1 in (len(ours), len(theirs))
            ]
            self._differences[first, second, key] = _over_seeds(matched)
        return self._differences[first, second, key]

    def chance(self, key: str) -> float | None:
        if key != "identification":
            return COLUMNS[key].chance
        rivals = (len(one.impostors) for row in self._scores.values() for scores in row.values() for one in scores)
        return 1 / (1 + max(rivals, default=0))


def _over_seeds(by_seed: Sequence[Draws | None]) -> Draws | None:
    """Average over seeds, adding the standard error as Student's t. A bootstrap of so few would be too narrow."""
    if len(present := [one for one in by_seed if one is not None]) < 2:
        return next(iter(present), None)
    values, seeds = np.stack([one.values for one in present]), len(present)
    error = values[:, 0].std(ddof=1) / np.sqrt(seeds)
    spread = np.random.default_rng(1).standard_t(seeds - 1, RESAMPLES // 2)  # mirrored below, for symmetry
    pooled = values.mean(axis=0) + error * np.concatenate([[0], spread, -spread])
    return Draws(pooled, min(one.count for one in present), min(one.sentences for one in present))


def _has(scores: Scores, key: str) -> bool:
    return bool(scores.impostors) if key == "eer" else key in scores.values


def _equal_error_rates(scores: Sequence[Scores], times: np.ndarray) -> np.ndarray:
    trials = [[one.values["similarity"], *one.impostors] for one in scores]
    is_genuine = np.concatenate([np.arange(len(cosines)) == 0 for cosines in trials])
    cosines, lengths = np.concatenate(trials), list(map(len, trials))
    chunks = np.array_split(times, len(times) // _EER_RESAMPLES_AT_ONCE)
    return np.concatenate([equal_error_rate(cosines, is_genuine, chunk.repeat(lengths, axis=1)) for chunk in chunks])


@dataclass(frozen=True)
class Difference:
    first: str
    second: str
    figure: str
    estimate: Estimate  # first minus second
    better: Outcome


def advantage(stats: GroupStatistics, first: str, second: str, key: str) -> int | None:
    """Return 1 if `first` is significantly better, -1 if it is worse, 0 for a tie, and None with too little data."""
    difference = stats.difference(first, second, key)
    return None if difference is None else (difference * COLUMNS[key].better).sign()


def differences(stats: GroupStatistics, names: Sequence[str]) -> list[Difference]:
    return [
        Difference(first, second, key, difference.estimate(), OUTCOMES[advantage(stats, first, second, key)])
        for first, second in combinations(names, 2)
        for key in COLUMNS
        if key not in _NOT_COMPARED and (difference := stats.difference(first, second, key))
    ]


def beats(stats: GroupStatistics, first: str, second: str) -> bool:
    """Tell whether `first` is significantly better in a headline metric, and significantly worse in none."""
    outcomes = {advantage(stats, first, second, key) for key in HEADLINE}
    return 1 in outcomes and -1 not in outcomes


def is_trivial(stats: GroupStatistics, name: str, key: str) -> bool:
    """Tell whether a row is no better than chance, or than the source in a metric that conversion should improve."""
    if key in IMPROVING and advantage(stats, name, SOURCE, key) in (0, -1):
        return True
    draws, chance = stats.of(name, key), stats.chance(key)
    if draws is None or chance is None:
        return False
    return replace(draws, values=(draws.values - chance) * COLUMNS[key].better).sign() in (0, -1)


def why_unranked(stats: GroupStatistics, name: str) -> str | None:
    """Say why a row gets no rank. A copy of the source would else lead in WER, and a babble in similarity."""
    return next((reason for key, reason in _FAILURES.items() if is_trivial(stats, name, key)), None)


def ranks(stats: GroupStatistics, names: Sequence[str]) -> dict[str, int]:
    """Give rank 1 to the unbeaten rows, rank 2 to those that only they beat, and so on, if any can be compared."""
    ranked: dict[str, int] = {}
    if all(advantage(stats, *two, key) is None for two in combinations(names, 2) for key in HEADLINE):
        return ranked
    names = [name for name in names if not why_unranked(stats, name)]
    while left := [name for name in names if name not in ranked]:
        defeats = {name: sum(beats(stats, other, name) for other in left) for name in left}
        rank = max(ranked.values(), default=0) + 1
        ranked |= {name: rank for name in left if defeats[name] == min(defeats.values())}  # 0 unless wins form a cycle
    return ranked


def leaders(stats: GroupStatistics, names: Sequence[str]) -> dict[str, list[str]]:
    """Return for each metric the best row, followed by those that tie with it."""
    found, converting = {}, [name for name in names if not why_unranked(stats, name)]
    for key, column in COLUMNS.items():
        means = {name: draws.mean * column.better for name in names if (draws := stats.of(name, key))}
        if key in _WITHOUT_LEADER or all(advantage(stats, *two, key) is None for two in combinations(means, 2)):
            continue
        if worthy := [name for name in means if name in converting and not is_trivial(stats, name, key)]:
            best, *rest = sorted(worthy, key=means.__getitem__, reverse=True)
            found[key] = [best, *(name for name in rest if advantage(stats, best, name, key) in (0, -1))]
    return found
