"""A comparison from start to end: train what needs it, then evaluate all together."""

from collections.abc import Sequence
from dataclasses import replace

from dataset.corpora import folders_of
from model.settings import SAMPLING
from timbrel.comparison.entries import Budget, Entry, gather_entries
from timbrel.comparison.terms import Terms
from timbrel.comparison.training import train_entry
from timbrel.evaluation.candidate import Candidate, Changes
from timbrel.evaluation.judges import Judges
from timbrel.evaluation.run import Request, evaluate
from timbrel.training.run_folder import RunFolder
from util.config import parse_overrides
from util.errors import TimbrelError
from util.log import log


def compare(places: Sequence[str], budget: Budget, overrides: Sequence[str], request: Request) -> None:
    """If an entry failed, the report on the others is written before the error is raised."""
    selection, folder = request.selection, request.folder
    entries = gather_entries(places, budget, overrides, selection.data, selection.sources)
    configs = [entry.config.settings for entry in entries if entry.config]
    runs = [entry.run for entry in entries if entry.run]
    own_data = [*(folders_of(settings.data) for settings in configs), *(run.corpora for run in runs)]
    folder.check_apart([*selection.places, *(root for roots in own_data for root in roots)])
    if configs and (exported := [run.name for run in runs if run.is_exported]):
        raise TimbrelError(
            f"{exported[0]} is exported, and lacks the split to train configs on. Give its run's folder."
        )
    voices, failures, terms = [], {entry.name: entry.failure for entry in entries if entry.failure}, None
    with folder.claimed():
        if configs:  # what evaluation will need is tried first, so that no mistake waits for hours of training
            flags = {key: place for key in ("data", "sources") if (place := getattr(selection, key))}
            selection.check_fits([*configs, *(run.settings for run in runs)])
            terms = Terms.agree(configs, runs, {**parse_overrides(overrides), **flags}, selection, folder)
            judges = request.judge_settings(configs[0].judges.model_dump())
            for role, reason in Judges.load(judges, request.device).missing.items():
                log.warning(f"The report will have no {role} judge. {reason}")
            if isinstance(terms.settings["data"], str):  # several corpora are found through the voices' own settings
                selection = replace(selection, data=terms.settings["data"])
            request = replace(request, selection=selection, judges=judges.model_dump())
        for number, entry in enumerate(entries, 1):
            if entry.failure is None:
                log.info(f"Entry {number} of {len(entries)}: {entry.name}")
                try:
                    voices.append(entry.run or _trained(entry, terms, RunFolder(folder.runs / entry.name)))
                except TimbrelError as error:
                    log.warning(f"Leaving out {entry.name}. {error}")
                    failures[entry.name] = str(error)
        if not voices:
            raise TimbrelError("No entry is left to evaluate, for the reasons above.")
        failures = evaluate(voices, request, failures).failures
    if failed := [entry.name for entry in entries if entry.name in failures]:
        raise TimbrelError(
            f"The report lacks {', '.join(failed)}, for the reasons above. Mend that, and run the same command again."
        )


def _trained(entry: Entry, terms: Terms | None, folder: RunFolder) -> Candidate:
    """The entry's voice at the end of its budget, with today's paths and sampling settings."""
    assert entry.config is not None and terms is not None
    own = entry.config.settings
    if differing := [key for key in ("data", "sources", "split") if getattr(own, key) != terms.settings[key]]:
        log.info(f"{entry.name} takes the {' and '.join(differing)} that all entries share.")
    settings = own.model_copy(update=terms.settings)
    train_entry(replace(entry.config, settings=settings), folder, terms.digest)
    voice = Candidate.load(entry.name, folder.path, Changes(settings.decoder_params.get(SAMPLING, {})))
    return replace(voice, config={**voice.config, **settings.model_dump(include={"data", "sources", "dump_dir"})})
