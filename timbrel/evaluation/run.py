"""An evaluation from start to end: draw up the protocol, score each system, write the report."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from timbrel.evaluation.candidate import Candidate, Changes
from timbrel.evaluation.caveats import caveats
from timbrel.evaluation.folder import ReportFolder, name_of_run, unique_name
from timbrel.evaluation.models import EvaluationModels
from timbrel.evaluation.protocol import GROUPS, Protocol, Selection, build_protocol
from timbrel.evaluation.report import write_report
from timbrel.evaluation.scoring import Scorer
from timbrel.evaluation.settings import EvaluationModelSettings
from timbrel.evaluation.summary import GroupSummary, Summary, SystemFacts
from timbrel.evaluation.systems import Renderer, Result, list_systems, obtain
from timbrel.version import __version__
from util.config.settings import parse_settings
from util.devices import describe_device
from util.errors import TimbrelError
from util.log import log


@dataclass(frozen=True)
class Request:
    """What `evaluate` and `compare` are both told."""

    folder: ReportFolder
    selection: Selection
    judges: Mapping[str, Any]  # changes to the `judges` of the first voice's config
    device: torch.device
    seed: int

    def evaluation_models(self, configured: Mapping[str, Any]) -> EvaluationModelSettings:
        return parse_settings(EvaluationModelSettings, {**configured, **self.judges}, "judges")


def evaluate_voice(place: Path, changes: Changes, request: Request, overwrite: bool) -> None:
    if request.folder.metrics.exists() and not overwrite:
        raise TimbrelError(f"{request.folder.path} already holds a report. Choose another -o, or add --overwrite.")
    voice = Candidate.load(unique_name(name_of_run(place), ()), place, changes)
    request.folder.check_apart([*voice.corpora, *request.selection.places])
    with request.folder.claimed():
        evaluate([voice], request, {})


def evaluate(voices: Sequence[Candidate], request: Request, earlier_failures: Mapping[str, str]) -> Summary:
    """The first voice decides the test recordings. The folder must be claimed."""
    settings = request.evaluation_models(voices[0].config.get("judges", {}))
    request.selection.check_fits([voice.settings for voice in voices])
    protocol = build_protocol(voices[0], request.selection)
    counts = {group: sum(pair.group == group for pair in protocol.pairs) for group in GROUPS}
    log.info(f"Conversions: {counts['seen']} from seen speakers, {counts['unseen']} from unseen ones.")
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
        results = _score_all(voices, request, protocol, scorer, terms, failures)
        scored = [result.system.voice for result in results if result.system.kind == "voice"]
        summary = Summary(
            timbrel_version=__version__,
            hardware=hardware,
            seed=request.seed,
            judges=described,
            warnings=list(caveats(scored, protocol, models)),
            failures=failures,
            systems={result.system.name: SystemFacts.of(result) for result in results},
            groups={
                group: GroupSummary.of([pair for pair in protocol.pairs if pair.group == group], results)
                for group in GROUPS
                if counts[group]
            },
        )
        write_report(summary, protocol, results, request.folder)
    except OSError as error:
        raise TimbrelError(
            f"Cannot write to {request.folder.path}: {error.strerror or error}. "
            "Free some space; the same command goes on from what is scored."
        ) from error
    return summary


def _score_all(
    voices: Sequence[Candidate],
    request: Request,
    protocol: Protocol,
    scorer: Scorer,
    terms: str,
    failures: dict[str, str],
) -> list[Result]:
    """A system that fails is added to `failures`, and the rest go on as long as a voice is left."""
    folder, results = request.folder, []
    systems = list_systems(voices, Renderer(protocol, folder, request.device, request.seed))
    targets = {pair.target for pair in protocol.pairs}.difference(protocol.prompts)
    for system in systems:
        try:
            if absent := sorted(targets.difference(system.voice.statistics.speakers)):
                raise TimbrelError(f"It has no speaker '{absent[0]}'. Name targets that all voices have with --pairs.")
            results.append(obtain(system, scorer, folder, terms))
        except TimbrelError as error:
            failures[system.name] = str(error)
            if system.kind in ("source", "target") or all(voice.name in failures for voice in voices):
                raise
            log.warning(f"Leaving out {system.name}. {error}")
    folder.keep_only([result.system.name for result in results])
    return results
