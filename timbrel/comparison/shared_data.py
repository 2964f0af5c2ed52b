"""Choosing the recordings, split and validation items that every config of a comparison gets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dataset.corpora import find_sources, folders_of, list_corpora
from dataset.layouts import find_recordings
from dataset.recordings import Recording
from dataset.splits import listed_splits, split_key, split_recordings, without_held_out_speakers
from timbrel.evaluation.candidate import Candidate
from timbrel.evaluation.folder import ReportFolder
from timbrel.evaluation.report.caveats import FEW_SENTENCES
from timbrel.evaluation.testset.pairs import read_pairs, sources_elsewhere
from timbrel.evaluation.testset.pool import check_targets, hash_recordings
from timbrel.evaluation.testset.protocol import Selection
from timbrel.training.config.settings import RunSettings
from util.config.settings import parse_settings
from util.errors import TimbrelError
from util.files import write_bytes
from util.log import log
from util.seeds import derive_seed

_LARGEST_TEST_SHARE = 0.2


@dataclass(frozen=True)
class SharedData:
    settings: Mapping[str, Any]  # these replace each config's own
    digest: str  # a hash of the recordings and their splits, which does not depend on their paths

    @classmethod
    def choose(
        cls,
        configs: Sequence[RunSettings],
        runs: Sequence[Candidate],
        given: Mapping[str, Any],
        selection: Selection,
        folder: ReportFolder,
    ) -> "SharedData":
        """Take the settings `given` on the command line, then the first finished run's, then the first config's."""
        shared = _as_trained(runs[0], configs[0], given) if runs else configs[0]
        split = shared.split
        is_agreed = runs or all(one.single_speaker == shared.single_speaker for one in configs)
        single = shared.single_speaker if is_agreed else False
        recordings = list_corpora(folders_of(shared.data), shared.merges_speakers if single else False).recordings
        hashes = hash_recordings(without_held_out_speakers(recordings, split))
        speakers = {recording.speaker for recording in hashes}
        sources = find_sources(selection.sources, speakers) if selection.sources else []
        unseen = find_recordings(Path(selection.targets)) if selection.targets else []
        check_targets(unseen, speakers)
        targets = {recording.speaker for recording in unseen} or speakers

        if selection.test_list is not None:
            split = split.model_copy(update={"test_list": selection.test_list})
        elif selection.pairs is not None:
            path, known = Path(selection.pairs), [*recordings, *sources]
            conversions = read_pairs(path, [*known, *sources_elsewhere(path, known)], targets)
            if inside := [source for source, _ in conversions if source in hashes]:
                split = split.model_copy(update={"test_list": _write_test_list(inside, folder)})
        elif not (runs or split.lists or "test" in given.get("split", ())) and len(speakers) > 1:
            share = min(_test_share(hashes), (1 - split.valid) / 2)
            if share > split.test:
                log.info(f"There are few sentences, so {share:.0%} of them are kept for the test. split.test sets it.")
                split = split.model_copy(update={"test": share})

        splits = split_recordings(hashes, listed_splits(recordings, split), split)
        if selection.pairs is None:
            _check_same_speakers(runs, {recording.speaker for recording in splits if splits[recording] == "train"})
        settings = {"data": shared.data, "single_speaker": single, "sources": shared.sources, "split": split}
        digest = derive_seed(*sorted(f"{hashes[one]} {one.speaker} {name}" for one, name in splits.items()))
        return cls({**settings, "valid_items": min(one.valid_items for one in configs)}, f"{digest:x}")


def _as_trained(run: Candidate, config: RunSettings, given: Mapping[str, Any]) -> RunSettings:
    """Return the run's settings, but with the paths and split keys that were `given` taken from `config`."""
    saved = parse_settings(RunSettings, run.config)
    split = saved.split.model_copy(update={key: getattr(config.split, key) for key in given.get("split", ())})
    places = {key: getattr(config, key) for key in ("data", "sources") if key in given}
    return saved.model_copy(update={**places, "split": split})


def _test_share(hashes: Mapping[Recording, str]) -> float:
    """Return the test share that gives enough sentences for a verdict, as far as training can spare them."""
    sentences = {split_key(recording.text, audio_hash) for recording, audio_hash in hashes.items()}
    return min(round(FEW_SENTENCES / len(sentences), 2), _LARGEST_TEST_SHARE)


def _write_test_list(recordings: Sequence[Recording], folder: ReportFolder) -> str:
    """Write a test list, and return its path. Names are quoted, since they may hold commas or quotes."""
    path = folder.runs / ".test_list"
    path.parent.mkdir(exist_ok=True)
    write_bytes(path, "".join('"./{}"\n'.format(one.name.replace('"', '""')) for one in recordings).encode())
    return str(path)


def _check_same_speakers(runs: Sequence[Candidate], speakers: set[str]) -> None:
    for run in runs:
        if differing := sorted(speakers.symmetric_difference(run.statistics.own_speakers)):
            raise TimbrelError(
                f"{run.name} has other speakers than the configs would train on, such as '{differing[0]}'. "
                "Give its data with --data, or name conversions that all can make with --pairs."
            )
