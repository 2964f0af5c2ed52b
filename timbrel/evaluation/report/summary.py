"""The contents of metrics.json, which docs/developing.md describes, and the report's verdicts in words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from statistics import fmean
from typing import Any

from timbrel.evaluation.folder import KNN, SOURCE, TARGET
from timbrel.evaluation.metrics.columns import COLUMNS, HEADLINE
from timbrel.evaluation.report.statistics import (
    FEWEST_SENTENCES_FOR_A_VERDICT,
    Bootstrap,
    Difference,
    Draws,
    Estimate,
    GroupStatistics,
    advantage,
    differences,
    leaders,
    ranks,
    why_unranked,
)
from timbrel.evaluation.systems import RANKED, Kind, Row
from timbrel.evaluation.testset.protocol import Pair

FORMAT = "timbrel-metrics"

_NAMES = {"wer": "WER", "similarity": "speaker similarity", "naturalness": "predicted MOS"}
_UNITS = {"wer": "points of WER", "similarity": "of speaker similarity", "naturalness": "of predicted MOS"}
_LOWEST_RATING = 1
_NARROWEST_RANGE = 0.02  # a share of a smaller range would be mostly noise


@dataclass(frozen=True)
class SystemFacts:
    kind: Kind
    description: str
    peak_memory_bytes: int | None
    peak_gpu_bytes: int | None
    audio: str  # the name of its folder within audio/
    checkpoint: str | None = None  # of the first seed
    parameters: int | None = None
    steps: int | None = None  # the mean over the seeds
    minutes: float | None = None
    sampling: Any = None
    seeds: int | None = None

    @classmethod
    def of(cls, row: Row) -> "SystemFacts":
        result, system, voices = row.first, row.first.system, row.voices
        shared = (system.kind, system.description, result.peak_memory_bytes, result.peak_gpu_bytes, system.name)
        if not voices:
            return cls(*shared)
        steps, minutes = round(fmean(one.steps for one in voices)), fmean(one.minutes for one in voices)
        sampling = voices[0].settings.decoder_params.get("sampling")
        return cls(*shared, str(voices[0].path), voices[0].parameters, steps, minutes, sampling, len(voices))


@dataclass(frozen=True)
class PairFacts:
    number: int
    source: str
    target: str
    sentence: int  # pairs that share it are resampled together

    @classmethod
    def of(cls, pairs: Sequence[Pair]) -> list["PairFacts"]:
        places = {sentence: place for place, sentence in enumerate(dict.fromkeys(one.sentence for one in pairs))}
        return [cls(one.number, one.source.name, one.target, places[one.sentence]) for one in pairs]


@dataclass(frozen=True)
class GroupSummary:
    conversions: int
    sentences: int
    without_transcript: int
    figures: dict[str, dict[str, Estimate | None]]  # by system, the voices first and in order of rank
    ranks: dict[str, int]  # empty for one voice or too few sentences; a voice that fails to convert has none
    leaders: dict[str, list[str]]
    differences: list[Difference]
    verdict: str | None  # None for a single voice
    diagnoses: dict[str, str]

    @classmethod
    def of(cls, pairs: Sequence[Pair], rows: Sequence[Row]) -> "GroupSummary":
        sentences = {pair.number: pair.sentence for pair in pairs}
        scores = {row.name: {place: one.scores for place, one in row.results.items()} for row in rows}
        stats = GroupStatistics(Bootstrap(sentences), scores)
        voices = {row.name: row.first.system for row in rows if row.kind in RANKED}
        ranked = ranks(stats, list(voices))
        in_order = list(dict.fromkeys([*ranked, *voices]))
        baselines = [row.name for row in rows if row.kind == "knn"]
        sources = next(row.first.scores for row in rows if row.kind == "source")

        def diagnosis(name: str) -> str:
            reason, system = why_unranked(stats, name), voices[name]
            stage = weakest_stage(stats, name, system.vocoder_row, system.kind == "external")
            return f"{f'It has no rank: {reason}.' if reason else ''} {stage} {against_baseline(stats, name)}".strip()

        return cls(
            conversions=len(pairs),
            sentences=stats.sentences,
            without_transcript=sum(
                one.pair in sentences and one.expected is not None and not one.has_transcript for one in sources
            ),
            figures={
                name: {key: draws.estimate() if (draws := stats.of(name, key)) else None for key in COLUMNS}
                for name in dict.fromkeys([*in_order, *(row.name for row in rows)])
            },
            ranks=ranked,
            leaders=leaders(stats, in_order),
            differences=differences(stats, [*in_order, *baselines]),
            verdict=winners(stats, ranked, in_order) if len(voices) > 1 else None,
            diagnoses={name: diagnosis(name) for name in in_order},
        )


@dataclass(frozen=True)
class Summary:
    timbrel_version: str
    hardware: str
    seed: int
    judges: dict[str, dict[str, str]]  # by role: `name` and `revision`, or the reason why it is `missing`
    warnings: list[str]
    failures: dict[str, str]  # why each entry without a row failed
    systems: dict[str, SystemFacts]
    groups: dict[str, GroupSummary]
    pairs: list[PairFacts]


def winners(stats: GroupStatistics, ranks: Mapping[str, int], names: Sequence[str]) -> str:
    """Say which voices are first, and why any has no rank."""
    reasons = [f"{name} has no rank: {reason}." for name in names if (reason := why_unranked(stats, name))]
    return " ".join(["None is first." if len(reasons) == len(names) else _first_place(stats, ranks), *reasons])


def _first_place(stats: GroupStatistics, ranks: Mapping[str, int]) -> str:
    if stats.sentences < FEWEST_SENTENCES_FOR_A_VERDICT:
        return f"There are too few sentences to rank the voices: that takes {FEWEST_SENTENCES_FOR_A_VERDICT}."
    if not ranks:
        return "No evaluation model could rank the voices."
    top = [name for name, rank in ranks.items() if rank == 1]
    if len(ranks) == 1:
        return f"{top[0]} is first, as the only one with a rank."
    if len(top) == 1:
        rivals = [
            f"{_listed(ahead)} {'is' if len(ahead) == 1 else 'are'} ahead of it in {_NAMES[key]}"
            for key in HEADLINE
            if (ahead := [other for other in ranks if advantage(stats, other, top[0], key) == 1])
        ]
        if rivals:
            return f"{top[0]} is first, though {'; '.join(rivals)}."
        metrics = [_NAMES[key] for key in HEADLINE if stats.of(top[0], key)]
        return f"{top[0]} is first: it leads or ties in {_listed(metrics)}."
    leads = [
        f"{name} is ahead of {_listed(behind)} in {_NAMES[key]}"
        for key in HEADLINE
        for name in top
        if (behind := [other for other in top if advantage(stats, name, other, key) == 1])
    ]
    if not leads:
        return f"{_listed(top)} tie for first: these sentences cannot tell them apart."
    return f"{_listed(top)} share first place, with different strengths: {'; '.join(leads)}."


def weakest_stage(stats: GroupStatistics, name: str, vocoder_row: str | None, is_external: bool = False) -> str:
    """Say whether the vocoder, judged by copy synthesis, or the encoder and decoder lose more quality."""

    def losses(after: str, words_from: str) -> dict[str, Draws]:
        """Return how far the row `after` falls short of the ground truth, or in WER of the row `words_from`."""
        found = {key: stats.difference(words_from if key == "wer" else TARGET, after, key) for key in HEADLINE}
        return {key: loss * COLUMNS[key].better for key, loss in found.items() if loss}

    total = losses(name, SOURCE)
    vocoder = total if vocoder_row is None else losses(vocoder_row, TARGET)
    ranges = {key: width for key in total if key in vocoder and (width := _range(stats, key)) >= _NARROWEST_RANGE}
    if not ranges:
        return "Without an evaluation model and the target's ground truth, no stage can be singled out."
    if is_external:
        return f"It loses {_amounts(total)}."
    if vocoder_row is None:
        return f"It has no separate vocoder, so the encoder and decoder lose all that is lost: {_amounts(total)}."
    vocoder, model = {key: vocoder[key] for key in ranges}, {key: total[key] - vocoder[key] for key in ranges}
    excess = reduce(add, ((model[key] - vocoder[key]) * (1 / width) for key, width in ranges.items())).sign()
    if excess == 1:
        return f"The encoder and decoder lose most: {_amounts(model)}, where the vocoder loses {_bare(vocoder)}."
    if excess == -1:
        return f"The vocoder loses most: {_amounts(vocoder)}, where the encoder and decoder lose {_bare(model)}."
    opening = "No stage clearly loses most" if excess == 0 else "Too few sentences tell which stage loses most"
    return f"{opening}: the vocoder loses {_amounts(vocoder)}, the encoder and decoder {_bare(model)}."


def against_baseline(stats: GroupStatistics, name: str) -> str:
    """Say in which headline metrics a voice is better or worse than the untrained kNN baseline."""
    parts = [
        f"{standing} in {_listed(named)}"
        for outcome, standing in ((1, "better"), (0, "tied"), (-1, "worse"))
        if (named := [_NAMES[key] for key in HEADLINE if advantage(stats, name, KNN, key) == outcome])
    ]
    return f"Against the untrained baseline it is {'; '.join(parts)}." if parts else ""


def _range(stats: GroupStatistics, key: str) -> float:
    """Return the most that a system could lose in a metric, which makes losses in different metrics comparable."""
    if key == "similarity":
        return gap.mean if (gap := stats.difference(TARGET, SOURCE, key)) else 0.0
    if key == "naturalness":
        return real.mean - _LOWEST_RATING if (real := stats.of(TARGET, key)) else 0.0
    return 1.0


def _amounts(losses: Mapping[str, Draws]) -> str:
    return _listed([f"{COLUMNS[key].show(loss.mean)} {_UNITS[key]}" for key, loss in losses.items()])


def _bare(losses: Mapping[str, Draws]) -> str:
    return _listed([COLUMNS[key].show(loss.mean) for key, loss in losses.items()])


def _listed(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"
