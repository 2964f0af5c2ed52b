"""From recordings to a corpus: check each, split those that can be used, and extract what the cache lacks."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import torch

from dataset.cache.folders import REPORTS, keep_while
from dataset.cache.store import FeatureStore
from dataset.corpus import Corpus, Item
from dataset.extractors import Extractors
from dataset.prepare.checks import Verdict, check_recordings
from dataset.prepare.extraction import FeatureExtraction
from dataset.prepare.index import ItemIndex
from dataset.prepare.report import Report, log_skipped
from dataset.recordings import Listing, Recording, Split
from dataset.split_record import Resumed, in_order, least_held_out
from dataset.splits import (
    SPLITS,
    SplitSettings,
    is_divisible,
    listed_splits,
    split_recordings,
    split_slices,
    without_held_out_speakers,
)
from util.errors import Problem, TimbrelError, name_few
from util.log import log, log_kept
from util.seeds import derive_seed

Screen = Callable[[list[Verdict], Path], list[Verdict]]  # revises the verdicts, and is told the cache's folder


def prepare_corpus(
    listing: Listing,
    dump_dir: Path,
    build_extractors: Callable[[torch.device], Extractors],
    devices: Sequence[torch.device],
    split: SplitSettings,
    find_sources: Callable[[Sequence[str]], Sequence[Recording]] = lambda speakers: (),
    valid_sets: Mapping[str, Sequence[Recording]] | None = None,
    resumed: Resumed | None = None,
    report_path: Path | None = None,
    trusts_index: bool = False,
    learns_voices: bool = True,
    screen: Screen | None = None,
) -> tuple[Corpus, Report | None]:
    """Prepare a corpus, and return it with its report. There is no report if the items came from an index.

    `build_extractors` must be picklable. `find_sources` is asked for others' speech if there is a single speaker.
    """
    extractors = build_extractors(devices[0])
    store = FeatureStore(dump_dir, extractors.by_name)
    keep_while(store, store.root)
    extraction = FeatureExtraction(store, extractors, build_extractors, devices)

    index, report = ItemIndex(listing, split, extraction.empty_corpus(), resumed, screen is not None), None
    if not trusts_index or (corpus := index.kept()) is None:
        with log_kept() as records:
            corpus, report = _prepare_listed(listing, extraction, split, resumed, report_path, learns_voices, screen)
        index.keep(corpus, records)
    speakers, items = corpus.speakers, corpus.items
    numbers = {name: index for index, name in enumerate(speakers)}
    source_items = []
    if len(speakers) == 1 and (sources := find_sources(speakers)):
        outside = _prepare_extra(sources, extraction, "Sources to convert in validation", "--sources")
        source_items = [item for one in outside for item in _items([one], {one.recording.speaker: 0}, store)[:1]]
    named: dict[str, list[Item]] = {}
    for set_name, given in (valid_sets or {}).items():
        setting = f"valid_sets.{set_name}"
        known = _of_known_speakers(set_name, given, speakers) if learns_voices else given
        numbered = {one.speaker: numbers.get(one.speaker, 0) for one in known}
        named[set_name] = _items(_prepare_extra(known, extraction, setting, setting), numbered, store)
        _warn_if_trained_on(set_name, named[set_name], items["train"])

    sizes = ", ".join(f"{name} {len(items[name])} ({corpus.minutes(name):.1f} min)" for name in items)
    log.info(f"Speakers: {len(speakers)}. Items: {sizes}.")
    return replace(corpus, sources=source_items, valid_sets=named), report


def _prepare_listed(
    listing: Listing,
    extraction: FeatureExtraction,
    split: SplitSettings,
    resumed: Resumed | None,
    report_path: Path | None,
    learns_voices: bool,
    screen: Screen | None,
) -> tuple[Corpus, Report]:
    """Check, split and extract the listed recordings, and write the report."""
    store = extraction.store
    listed = listed_splits(listing.recordings, split)
    verdicts, splits = _check_and_split(listing, listed, store.root, split, resumed, screen)
    slice_splits = _hold_out_slices(verdicts, splits, listed, split, resumed)
    report = Report(verdicts, splits, extraction.extractors.spectrum.sample_rate)
    report.write(report_path or _usual_report_path(store.root, listing))
    _check_some_usable(verdicts, "--data")
    trained = {one.speaker for one, name in splits.items() if name == "train"}
    if not (speakers := in_order(trained, resumed.speakers if resumed else ())):
        raise TimbrelError("The split lists, or the corpus's own split, leave no usable recording to train on.")
    report.warn(learns_voices)

    _fill(verdicts, extraction, "Recordings")
    numbers = {name: index for index, name in enumerate(speakers)}
    items: dict[Split, list[Item]] = {name: [] for name in SPLITS}
    for item in _items([one for one in verdicts if one.recording in splits], numbers, store):
        items[slice_splits.get(item.recording) or splits[item.whole[0]]].append(item)
    copies = {one.audio_hash: one.original for one in verdicts if one.original}
    return replace(extraction.empty_corpus(), speakers=tuple(speakers), items=items, copies=copies), report


def _check_and_split(
    listing: Listing,
    listed: Mapping[Recording, Split],
    root: Path,
    split: SplitSettings,
    resumed: Resumed | None,
    screen: Screen | None,
) -> tuple[list[Verdict], dict[Recording, Split]]:
    """Return a verdict on every recording, and the split of each that is used."""
    recordings = without_held_out_speakers(listing.recordings, split)
    if resumed is not None and (newcomers := {one.speaker for one in recordings}.difference(resumed.speakers)):
        log.warning(
            Problem(
                f"Leaving out {name_few(newcomers)}: a resumed run keeps its speakers.",
                "To add speakers, fine-tune under a new -e, with -p and load_only_params=true.",
                key="load_only_params",
            )
        )
        recordings = [recording for recording in recordings if recording.speaker not in newcomers]
    verdicts = check_recordings(recordings, root, listed)
    verdicts = screen(verdicts, root) if screen else verdicts
    verdicts += [Verdict(one).left_out(reason) for one, reason in listing.left_out]
    log_skipped(verdicts)

    hashes = {one.recording: one.audio_hash for one in verdicts if not one.rejection}
    splits = split_recordings(hashes, listed, split)
    if resumed is not None and resumed.split_record is not None:
        splits = resumed.split_record.as_before(splits, hashes, split.lists)
    trained = {recording.speaker for recording, name in splits.items() if name == "train"}
    if trained and (lost := {recording.speaker for recording in recordings} - trained):
        log.warning(
            f"Leaving out the speaker(s) {name_few(list(map(repr, lost)))}: nothing of theirs can be trained on."
        )

    def final(verdict: Verdict) -> Verdict:
        if not verdict.rejection and verdict.recording not in splits:
            return verdict.left_out("the split lists do not name it")
        if not verdict.rejection and trained and verdict.recording.speaker not in trained:
            return verdict.left_out("its speaker has nothing to train on")
        return verdict

    checked = set(recordings)
    absent = [
        Verdict(one).left_out("its speaker is not in this run") for one in listing.recordings if one not in checked
    ]
    return sorted([*map(final, verdicts), *absent], key=lambda one: one.recording.corpus), splits


def _hold_out_slices(
    verdicts: Sequence[Verdict],
    splits: dict[Recording, Split],
    listed: Collection[Recording],
    settings: SplitSettings,
    resumed: Resumed | None,
) -> dict[Recording, Split]:
    """Split the slices of each recording that is too much of its speaker for one split. The whole joins "train"."""
    record = resumed.split_record if resumed else None
    used = [one for one in verdicts if one.recording in splits and not one.rejection]
    totals, found = Counter[str](), dict[Recording, Split]()
    fresh: dict[str, list[tuple[Recording, str]]] = defaultdict(list)
    for verdict in used:
        totals[verdict.recording.speaker] += len(verdict.segments())
    for verdict in used:
        whole, slices = verdict.recording, verdict.slices()
        if whole in listed or "train" in settings.lists or not slices:
            continue
        if record and record.splits_of(whole, verdict.audio_hash):
            for part, part_hash in slices if record.slices_of(whole, verdict.audio_hash) else ():
                found[part] = least_held_out(record.splits_of(part, part_hash))
        elif is_divisible(len(slices), totals[whole.speaker]):
            fresh[whole.speaker] += slices
            splits[whole] = "train"
    for slices in fresh.values():
        parts, keys = zip(*slices, strict=True)
        found.update(zip(parts, split_slices(keys, settings), strict=True))
    if held_out := [part.name for part, name in found.items() if name != "train"]:
        log.info(f"Holding out {len(held_out)} of the {len(found)} slices of long recordings: {name_few(held_out)}.")
    return found


def _usual_report_path(root: Path, listing: Listing) -> Path:
    folders = {os.path.abspath(one.path.parent) for one in listing.recordings}
    home = Path(os.path.commonpath(folders) if len({Path(one).anchor for one in folders}) == 1 else min(folders))
    name = re.sub(r"\W+", "_", home.name)[:40]
    return root / REPORTS / f"{name}-{derive_seed(str(home)) % 16**6:06x}.csv"


def _check_some_usable(verdicts: Sequence[Verdict], flag: str) -> None:
    if all(verdict.scan is None for verdict in verdicts):
        raise TimbrelError(
            f"No usable audio: all {len(verdicts)} files were skipped, for the reasons above.",
            f"Fix them, or give {flag} another folder.",
            key=flag.lstrip("-"),
        )


def _prepare_extra(
    recordings: Sequence[Recording], extraction: FeatureExtraction, kind: str, flag: str
) -> list[Verdict]:
    verdicts = check_recordings(recordings, extraction.store.root)
    log_skipped(verdicts)
    _check_some_usable(verdicts, flag)
    _fill(verdicts, extraction, kind)
    return verdicts


def _fill(verdicts: Sequence[Verdict], extraction: FeatureExtraction, kind: str) -> None:
    used = [segments for verdict in verdicts if (segments := verdict.segments())]
    fresh = extraction.fill([segment for segments in used for segment in segments])
    extracted = sum(any(segment.key in fresh for segment in segments) for segments in used)
    log.info(
        f"{kind}: {extracted} newly prepared, {len(used) - extracted} already cached, "
        f"{len(verdicts) - len(used)} skipped. Features are in {extraction.store.root}."
    )


def _items(verdicts: Sequence[Verdict], numbers: Mapping[str, int], store: FeatureStore) -> list[Item]:
    items = []
    for verdict in verdicts:
        whole, parts = verdict.recording, [part for part, _ in verdict.slices()]
        for segment, part in zip(verdict.segments(), parts or [whole], strict=False):
            frames = len(store.read(segment.key, ["mel"])["mel"])
            cut_from = None if verdict.word == "used" else (whole, verdict.audio_hash)
            items.append(Item(part, segment.key, numbers[whole.speaker], 0, frames, cut_from))
    return items


def _of_known_speakers(name: str, recordings: Sequence[Recording], speakers: Sequence[str]) -> list[Recording]:
    """Keep the recordings of trained speakers, since validation reconstructs each in its own voice."""
    if len(speakers) == 1 and all("/" not in recording.name for recording in recordings):
        return [replace(recording, speaker=speakers[0]) for recording in recordings]  # whatever the folder's name
    unseen = {recording.speaker for recording in recordings}.difference(speakers)
    if not (known := [recording for recording in recordings if recording.speaker not in unseen]):
        raise TimbrelError(
            f"Bad setting valid_sets.{name}: it has only {name_few(unseen)}, and none of the speakers that are "
            f"trained ({name_few(speakers)}). Put its recordings in a subfolder named after their speaker."
        )
    if unseen:
        log.warning(f"valid_sets.{name}: leaving out {name_few(unseen)}, whom the model is not trained on.")
    return known


def _warn_if_trained_on(name: str, items: Sequence[Item], training: Sequence[Item]) -> None:
    trained = {item.audio_hash for item in training}
    if shared := {item.recording.name for item in items if item.audio_hash in trained}:
        log.warning(f"valid_sets.{name} will flatter the model: training has {len(shared)} of it ({name_few(shared)}).")
