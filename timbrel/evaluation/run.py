"""Running an evaluation: building the test set, scoring each system, and writing the report."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from dataset.layouts.folders import audio_files
from timbrel.evaluation.candidate import Candidate
from timbrel.evaluation.external import find_outputs
from timbrel.evaluation.folder import PathLike, ReportFolder, flag_path, unique_name
from timbrel.evaluation.listening.merging import add_listening_results
from timbrel.evaluation.models import EvaluationModels
from timbrel.evaluation.report.caveats import caveats
from timbrel.evaluation.report.files import write_report
from timbrel.evaluation.report.summary import GroupSummary, PairFacts, Summary, SystemFacts
from timbrel.evaluation.report.tables import leaderboard_text
from timbrel.evaluation.scoring import Scorer
from timbrel.evaluation.settings import EvaluationModelSettings
from timbrel.evaluation.systems import RANKED, Renderer, Result, System, list_systems, obtain, rows_of
from timbrel.evaluation.testset.protocol import Selection, build_protocol, protocol_of_pairs
from timbrel.version import __version__
from util.config.settings import parse_settings
from util.devices import choose_device, describe_device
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

    @classmethod
    def of(
        cls,
        output: PathLike,
        selection: Selection,
        judges: Mapping[str, Any] | None,
        device: str | None,
        seed: int,
        systems: Mapping[str, PathLike],
    ) -> "Request":
        external = {str(name): Path(flag_path("system", place)) for name, place in systems.items()}
        folder = ReportFolder(Path(flag_path("output", output)))
        return cls(folder, selection, judges or {}, choose_device(device), seed, external)

    def check_folders(self, corpora: Iterable[Path], names: Iterable[str] = ()) -> None:
        """Check the other tools' names against the entries' `names`, and that the report overlaps no input folder."""
        taken = list(names)
        for name, place in self.external.items():
            if (free := unique_name(name, taken)) != name:
                raise TimbrelError(f"The name '{name}' is taken, or cannot be a folder's. Choose another, as {free}.")
            if not place.is_dir() or next(audio_files(place), None) is None:
                raise TimbrelError(f"{place} is not a folder with audio in it. Check the path of the system {name}.")
            taken.append(name)
        chosen = self.selection
        self.folder.check_apart([*corpora, chosen.data, chosen.sources, chosen.targets, *self.external.values()])

    def evaluation_models(self, configured: Mapping[str, Any]) -> EvaluationModelSettings:
        return parse_settings(EvaluationModelSettings, {**configured, **self.judges}, "judges")


def check_complete(summary: Summary, entries: Iterable[str]) -> None:
    """Raise an error if any of `entries` failed. A reference row may fail, as where a target has no recordings."""
    if failed := [name for name in dict.fromkeys(entries) if name in summary.failures]:
        cause = f"The report lacks {', '.join(failed)}, for the reasons above."
        raise TimbrelError(cause, "Fix that, and run the same command again.", key="retry")


def evaluate(voices: Sequence[Candidate], request: Request, earlier_failures: Mapping[str, str]) -> Summary:
    """Score all systems and write the report into its claimed folder. The first voice decides the test set."""
    settings = request.evaluation_models(voices[0].config.get("judges", {}) if voices else {})
    request.selection.check_fits([voice.settings for voice in voices])
    protocol = build_protocol(voices[0], request.selection) if voices else protocol_of_pairs(request.selection)
    external = {name: find_outputs(one, protocol.pairs, protocol.speakers) for name, one in request.external.items()}
    for group, pairs in protocol.groups.items():
        log.info(f"Conversions from {group} speakers: {len(pairs)}.")
    models = EvaluationModels.load(settings, request.device)
    scorer, present = Scorer(protocol, models, request.folder), models.identities()
    if models.asr is not None:
        present["asr"]["languages"] = " ".join(sorted(set(scorer.languages.values())))
    for warning in caveats(voices, protocol, models):
        log.warning(warning)

    hardware, failures = describe_device(request.device), dict(earlier_failures)
    terms = json.dumps([protocol.fingerprint(), present, hardware, request.seed], sort_keys=True)
    try:
        systems = list_systems(voices, external, Renderer(protocol, request.folder, request.device, request.seed))
        rows = rows_of(_score_all(systems, scorer, terms, failures))
        scored = [voice for row in rows for voice in row.voices]
        summary = Summary(
            timbrel_version=__version__,
            hardware=hardware,
            seed=request.seed,
            judges=present | {role: {"missing": reason} for role, reason in models.missing.items()},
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


def _score_all(systems: Sequence[System], scorer: Scorer, terms: str, failures: dict[str, str]) -> list[Result]:
    """Score each system. One that fails is added to `failures`, and the rest go on as long as a ranked one is left."""
    results, rivals = [], [system.name for system in systems if system.kind in RANKED]
    targets = {pair.target for pair in scorer.protocol.pairs}.difference(scorer.protocol.prompts)
    for system in systems:
        try:
            if system.voice and (absent := sorted(targets.difference(system.voice.statistics.speakers))):
                remedy = "Name targets that all voices have with --pairs."
                raise TimbrelError(f"{system.name} has no speaker '{absent[0]}'.", remedy, key="pairs")
            results.append(obtain(system, scorer, terms))
        except TimbrelError as error:
            failures[system.name] = str(error)
            if system.kind in ("source", "target") or all(name in failures for name in rivals):
                raise
            log.warning(f"Leaving out {system.name}. {error}")
    scorer.folder.keep_only([result.system.name for result in results])
    return results
