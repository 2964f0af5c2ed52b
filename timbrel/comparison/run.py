"""A comparison from start to end: train what needs it, then evaluate all together."""

from collections.abc import Sequence
from pathlib import Path

from dataset.lists import RecordingNames, read_recording_list
from dataset.recordings import DEMO_CORPUS, find_recordings
from dataset.sources import find_sources
from timbrel.comparison.entries import Budget, Entry, gather_entries
from timbrel.comparison.training import train_entry
from timbrel.evaluation.candidate import Candidate
from timbrel.evaluation.judges import Judges
from timbrel.evaluation.pairs import read_pairs
from timbrel.evaluation.run import Request, evaluate
from timbrel.training.run_folder import RunFolder
from timbrel.training.settings import RunSettings
from util.errors import TimbrelError
from util.log import log


def compare(places: Sequence[str], budget: Budget, overrides: Sequence[str], request: Request) -> None:
    """If an entry failed, the report on the others is written before the error is raised."""
    selection = request.selection
    entries = gather_entries(places, budget, overrides, selection.data, selection.sources)
    configs = [entry.config.settings for entry in entries if entry.config]
    request.folder.check_outside([selection.data, selection.sources, *(settings.data for settings in configs)])
    if configs:
        _check_before_training(configs[0], request)
    voices, failures = [], {entry.name: entry.failure for entry in entries if entry.failure}
    with request.folder.claimed():
        for number, entry in enumerate(entries, 1):
            if entry.failure is None:
                log.info(f"Entry {number} of {len(entries)}: {entry.name}")
                try:
                    voices.append(Candidate.load(entry.name, _finish(entry, request), {}))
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


def _finish(entry: Entry, request: Request) -> Path:
    """The entry's run, at the end of its budget."""
    if entry.config is None:
        assert entry.run is not None
        return entry.run
    folder = RunFolder(request.folder.runs / entry.name)
    train_entry(entry.config, folder)
    return folder.path


def _check_before_training(settings: RunSettings, request: Request) -> None:
    """What evaluation will need, so that no mistake in it waits for hours of training."""
    selection = request.selection
    recordings = find_recordings(Path(settings.data or DEMO_CORPUS))
    sources = find_sources(selection.sources, ()) if selection.sources else []
    if selection.test_list is not None:
        read_recording_list(Path(selection.test_list), RecordingNames(recordings))
    if selection.pairs is not None:
        targets = {recording.speaker for recording in recordings}.difference(settings.split.held_out_speakers)
        read_pairs(Path(selection.pairs), [*recordings, *sources], targets)
    judges = Judges.load(request.judge_settings(settings.judges.model_dump()), request.device)
    for role, reason in judges.missing.items():
        log.warning(f"The report will have no {role} judge. {reason}")
