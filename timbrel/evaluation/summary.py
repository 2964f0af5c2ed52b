"""All that a report says, as plain data. metrics.json is this, and docs/evaluation.md describes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from timbrel.evaluation import ranking, verdicts
from timbrel.evaluation.bootstrap import Bootstrap, Estimate, Figures
from timbrel.evaluation.columns import COLUMNS
from timbrel.evaluation.protocol import Pair
from timbrel.evaluation.ranking import Difference
from timbrel.evaluation.systems import Kind, Result

FORMAT = "timbrel-metrics"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class SystemFacts:
    kind: Kind
    description: str
    peak_memory_bytes: int | None
    peak_gpu_bytes: int | None
    checkpoint: str | None = None
    parameters: int | None = None
    steps: int | None = None
    minutes: float | None = None
    sampling: Any = None

    @classmethod
    def of(cls, result: Result) -> "SystemFacts":
        system, voice = result.system, result.system.voice
        shared = (system.kind, system.description, result.peak_memory_bytes, result.peak_gpu_bytes)
        if system.kind != "voice":
            return cls(*shared)
        sampling = voice.settings.decoder_params.get("sampling")
        return cls(*shared, str(voice.path), voice.parameters, voice.steps, voice.minutes, sampling)


@dataclass(frozen=True)
class GroupSummary:
    conversions: int
    sentences: int
    without_transcript: int
    figures: dict[str, dict[str, Estimate | None]]  # by system, the voices first and in order of rank
    ranks: dict[str, int]  # empty for a single voice, or where nothing can tell
    leaders: dict[str, list[str]]
    differences: list[Difference]
    verdict: str | None  # None for a single voice
    diagnoses: dict[str, str]

    @classmethod
    def of(cls, pairs: Sequence[Pair], results: Sequence[Result]) -> "GroupSummary":
        sentences = {pair.number: pair.sentence for pair in pairs}
        figures = Figures(Bootstrap(sentences), {result.system.name: result.scores for result in results})
        voices = {result.system.name: result.system for result in results if result.system.kind == "voice"}
        ranks = ranking.ranks(figures, list(voices))
        in_order = list(ranks or voices)
        floors = [result.system.name for result in results if result.system.kind == "knn"]
        sources = next(result.scores for result in results if result.system.kind == "source")
        return cls(
            conversions=len(pairs),
            sentences=figures.sentences,
            without_transcript=sum(
                one.pair in sentences and one.expected is not None and not one.has_transcript for one in sources
            ),
            figures={
                name: {key: draws.estimate() if (draws := figures.of(name, key)) else None for key in COLUMNS}
                for name in dict.fromkeys([*in_order, *(result.system.name for result in results)])
            },
            ranks=ranks,
            leaders=ranking.leaders(figures, in_order),
            differences=ranking.differences(figures, [*in_order, *floors]),
            verdict=verdicts.winners(figures, ranks) if len(voices) > 1 else None,
            diagnoses={
                name: f"{verdicts.weakest_stage(figures, name, voices[name].ceiling)} "
                f"{verdicts.against_floor(figures, name)}".strip()
                for name in in_order
            },
        )


@dataclass(frozen=True)
class Summary:
    timbrel_version: str
    hardware: str
    seed: int
    judges: dict[str, dict[str, str]]  # by role: `name` and `revision`, or the reason why it is `missing`
    warnings: list[str]
    failures: dict[str, str]  # the reason, by the entry that has no row
    systems: dict[str, SystemFacts]
    groups: dict[str, GroupSummary]
