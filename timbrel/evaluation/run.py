"""Running an evaluation: building the test set, scoring each system, and writing the report."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from timbrel.evaluation.candidate import Candidate, Changes
from timbrel.evaluation.external import check_folders, find_outputs
from timbrel.evaluation.folder import ReportFolder, name_of_run, unique_name
from timbrel.evaluation.listening.merging import add_listening_results
from timbrel.evaluation.models import EvaluationModels
from timbrel.evaluation.report.caveats import caveats
from timbrel.evaluation.report.files import write_report
from timbrel.evaluation.report.summary import GroupSummary, PairFacts, Summary, SystemFacts
from timbrel.evaluation.report.tables import leaderboard_text
from timbrel.evaluation.scoring import Scorer
from timbrel.evaluation.settings import EvaluationModelSettings
from timbrel.evaluation.systems import RANKED, Renderer, Result, System, list_systems, obtain, rows_of
from timbrel.evaluation.testset.protocol import Protocol, Selection, build_protocol, protocol_of_pairs
from timbrel.version import __version__
from util.config.settings import parse_settings
from util.devices import describe_device
from util.errors import TimbrelError
from util.log import log


@dataclass(frozen=True)
class Request:
    """The options that `evaluate`, `score` and `compare` share."""

    folder: ReportFolder
    selection: Selection
    judges: Mapping[str, Any]  # changes to the `judges` of the first voice's config
    device: torch.device
    seed: int
    external: Mapping[str, Path] = field(default_factory=dict)  # other tools' folders, by name

    def check_folders(self, corpora: Iterable[Path], names: Iterable[str] = ()) -> None:
        """Check the other tools' names against the entries' `names`, and that the report overlaps no input folder."""
        taken = list(names)
        for name in self.external:
            if (free := unique_name(name, taken)) != name:
                raise TimbrelError(f"The name '{name}' is taken, or cannot be a folder's. Choose another, as {free}.")
            taken.append(name)
        check_folders(self.external)
        self.folder.check_apart([*corpora, *self.selection.places, *self.external.values()])

    def evaluation_models(self, configured: Mapping[str, Any]) -> EvaluationModelSettings:
        return parse_settings(EvaluationModelSettings, {**configured, **self.judges}, "judges")


def load_voice(place: Path, changes: Changes) -> Candidate:
    return Candidate.load(unique_name(name_of_run(place), ()), place, changes)


def evaluate_once(voices: Sequence[Candidate], request: Request, overwrite: bool) -> None:
    """Evaluate into a new report. If another tool's audio fails, the report on the rest is written before the error."""
    if request.folder.metrics.exists() and not overwrite:
        raise TimbrelError(f"{request.folder.path} already holds a report. Choose another -o, or add --overwrite.")
    request.check_folders(root for voice in voices for root in voice.corpora)
    with request.folder.claimed():
        check_complete(evaluate(voices, request, {}), request.external)


def check_complete(summary: Summary, entries: Iterable[str]) -> None:
    """Raise an error if any of `entries` failed. A reference row may fail, as where a target has no recordings."""
    if failed := [name for name in dict.fromkeys(entries) if name in summary.failures]:
        cause = f"The report lacks {', '.join(failed)}, for the reasons above."
        raise TimbrelError(cause, "Fix that, and run the same command again.", key="retry")


def draw_protocol(voices: Sequence[Candidate], selection: Selection) -> Protocol:
    selection.check_fits([voice.settings for voice in voices])
    return build_protocol(voices[0], selection) if voices else protocol_of_pairs(selection)


def evaluate(voices: Sequence[Candidate], request: Request, earlier_failures: Mapping[str, str]) -> Summary:
    """Score all systems and write the report into its claimed folder. The first voice decides the test set."""
    settings = request.evaluation_models(voices[0].config.get("judges", {}) if voices else {})
    protocol, external = draw_protocol(voices, request.selection), dict[str, dict[int, Path]]()
    for name, place in request.external.items():  # before any scoring, so that a misnamed file fails early
        external[name] = find_outputs(place, protocol.pairs, protocol.speakers)
    for group, pairs in protocol.groups.items():
        log.info(f"Conversions from {group} speakers: {len(pairs)}.")
    models = EvaluationModels.load(settings, request.device)
    described = {**models.identities(), **{role: {"missing": reason} for role, reason in models.missing.items()}}
    scorer = Scorer(protocol, models, request.folder)
    if models.asr is not None:
        described["asr"]["languages"] = " ".join(sorted(set(scorer.languages.values())))
    for warning in caveats(voices, protocol, models):
        log.warning(warning)

    hardware, failures = describe_device(request.device), dict(earlier_failures)
    present = {role: model for role, model in described.items() if "missing" not in model}
    terms = json.dumps([protocol.fingerprint(), present, hardware, request.seed], sort_keys=True)
    try:
        systems = list_systems(voices, external, Renderer(protocol, request.folder, request.device, request.seed))
        rows = rows_of(_score_all(systems, request.folder, protocol, scorer, terms, failures))
        scored = [voice for row in rows for voice in row.voices]
        summary = Summary(
            timbrel_version=__version__,
            hardware=hardware,
            seed=request.seed,
            judges=described,
            warnings=list(caveats(scored, protocol, models)),
            failures=failures,
            systems={row.name: SystemFacts.of(row) for row in rows},
            groups={group: GroupSummary.of(pairs, rows) for group, pairs in protocol.groups.items()},
            pairs=PairFacts.of(protocol.pairs),
        )
        write_report(summary, protocol, rows, request.folder)
        add_listening_results(request.folder)
    except OSError as error:
        raise TimbrelError(
            f"Cannot write to {request.folder.path}: {error.strerror or error}.",
            "Free some space; the same command goes on from what is scored.",
            key="retry",
        ) from error
    log.info(f"{leaderboard_text(summary)}\nOpen {request.folder.page} to see every metric and to listen.")
    return summary


def _score_all(
    systems: Sequence[System],
    folder: ReportFolder,
    protocol: Protocol,
    scorer: Scorer,
    terms: str,
    failures: dict[str, str],
) -> list[Result]:
    """Score each system. One that fails is added to `failures`, and the rest go on as long as a ranked one is left."""
    results, rivals = [], [system.name for system in systems if system.kind in RANKED]
    targets = {pair.target for pair in protocol.pairs}.difference(protocol.prompts)
    for system in systems:
        try:
            if system.voice and (absent := sorted(targets.difference(system.voice.statistics.speakers))):
                remedy = "Name targets that all voices have with --pairs."
                raise TimbrelError(f"{system.name} has no speaker '{absent[0]}'.", remedy, key="pairs")
            results.append(obtain(system, scorer, folder, terms))
        except TimbrelError as error:
            failures[system.name] = str(error)
            if system.kind in ("source", "target") or all(name in failures for name in rivals):
                raise
            log.warning(f"Leaving out {system.name}. {error}")
    folder.keep_only([result.system.name for result in results])
    return results
