"""Listing the recordings at a path with their speakers and transcripts, in any of the layouts in docs/data.md."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from dataset.layouts.folders import files_below, list_folder, splits_by_folder
from dataset.layouts.kaldi import SCRIPT_NAME, list_kaldi
from dataset.layouts.lhotse import is_lhotse, list_lhotse
from dataset.layouts.manifest import is_manifest, read_manifest
from dataset.layouts.tables import TRAINED_SPEAKERS, first_json_object, kind_of
from dataset.layouts.transcripts import with_transcripts
from dataset.recordings import SPLIT_NAMES, Listing, Recording, printable, split_in
from util.audio.reader import is_audio_file
from util.errors import TimbrelError, name_few
from util.log import log

_TOOLKIT_NAME = re.compile(f"cuts|supervisions|manifest|{'|'.join(SPLIT_NAMES)}", re.IGNORECASE)
_FROM_DATASETS = (
    "Load it with Hugging Face's datasets, cast its audio column to Audio(decode=False), and write each row's bytes "
    "to a file. List those in a metadata.csv with file_name, speaker and text. Without audio, it needs only to_csv."
)
_SHARDS = {
    ".tar": "Unpack each with `tar -xf SHARD -C FOLDER`. Give a folder with a subfolder per speaker, or a manifest.",
    ".parquet": _FROM_DATASETS,
    ".arrow": _FROM_DATASETS,
}
_MANIFEST_NAMES = [f"{stem}.{end}" for stem in ("manifest", "metadata") for end in ("csv", "tsv", "jsonl")]


def list_corpus(root: Path, is_one_speaker: bool = False) -> Listing:
    """List the recordings of a folder, a manifest or one audio file, and those that its layout leaves out."""
    if not root.exists():
        raise TimbrelError(f"{root} does not exist. Give a folder of recordings, a manifest or one recording.")
    listing = _list_folder(root, is_one_speaker) if root.is_dir() else _list_file(root)
    if not listing.recordings:
        recording, reason = listing.left_out[0]
        raise TimbrelError(f"Nothing in {root} can be used. The first, {recording.name}: {reason}.")
    speakers = {recording.speaker for recording in listing.recordings}
    spellings = Counter(map(str.casefold, speakers))
    if alike := [name for name in speakers if spellings[name.casefold()] > 1]:
        log.warning(
            f"{name_few(alike)} differ only in case, and count as several speakers. If not so, spell them alike."
        )
    return listing


def find_recordings(root: Path) -> list[Recording]:
    """List the recordings of a corpus that gets no report, and warn of those that are left out."""
    listing = list_corpus(root)
    for reason, count in Counter(reason for _, reason in listing.left_out).items():
        log.warning(f"Leaving out {count} recording(s) in {root}. Of each: {reason}.")
    return listing.recordings


def _list_file(path: Path) -> Listing:
    if path.name == SCRIPT_NAME:
        return list_kaldi(path.parent)
    _refuse_shards([path])
    if not is_audio_file(path):
        return _list_manifest(path)
    found = with_transcripts([Recording(path, printable(path.name), "", None, is_speaker_guessed=True)], path)
    return Listing([replace(one, speaker=one.speaker or printable(path.stem)) for one in found])


def _list_manifest(path: Path) -> Listing:
    listing = list_lhotse(path) if is_lhotse(first_json_object(path)) else Listing(read_manifest(path))
    if not (recordings := listing.recordings):
        return listing
    if not any(one.split for one in recordings):
        splits, _ = splits_by_folder([Path(one.name) for one in recordings])
        recordings = [replace(one, split=splits.get(Path(one.name))) for one in recordings] if splits else recordings
    if absent := [one.name for one in recordings if not os.path.isfile(one.path)]:
        log.warning(f"{len(absent)} of the {len(recordings)} rows of {path} match no file: {name_few(absent)}.")
    if recordings[0].is_speaker_guessed and len(folders := {one.path.parent.name for one in recordings}) > 1:
        log.warning(
            f"{path} has no speaker column, so all of it is one speaker, though it has the folders {name_few(folders)}."
        )
    return replace(listing, recordings=recordings)


def _list_folder(root: Path, is_one_speaker: bool) -> Listing:
    if (root / SCRIPT_NAME).is_file():
        return list_kaldi(root)
    match [path for name in _MANIFEST_NAMES if (path := root / name).is_file() and is_manifest(path)]:
        case []:
            if listing := _list_toolkit_manifests(root):
                return listing
            if next(filter(is_audio_file, map(Path, files_below(root))), None) is None:
                _refuse_shards(map(Path, files_below(root)))
            return list_folder(root, is_one_speaker)
        case [manifest]:
            log.info(f"Taking the recordings that {manifest} lists.")
            return _list_manifest(manifest)
        case manifests:
            raise TimbrelError(f"Both {manifests[0]} and {manifests[1]} list recordings. Give one of them as the data.")


def _list_toolkit_manifests(root: Path) -> Listing | None:
    """Join the manifests of NeMo or Lhotse in a folder, whose names may give their splits."""
    firsts = {
        path: first_json_object(path) for path in sorted(root.glob("[!.]*.json*")) if _TOOLKIT_NAME.search(path.name)
    }
    cuts = [path for path, first in firsts.items() if is_lhotse(first) and "type" in first]
    supervisions = [path for path, first in firsts.items() if is_lhotse(first) and "recording_id" in first]
    paths = cuts or supervisions or [path for path, first in firsts.items() if "audio_filepath" in first]
    listings = {path: _list_manifest(path) for path in paths}
    speakers = {one.speaker for listing in listings.values() for one in listing.recordings}
    if not listings or not TRAINED_SPEAKERS.get() <= speakers:  # that run has read the folders
        return None
    named = {path: split_in(path.name)[0] for path in paths}
    is_divided = {"train"} < set(named.values())
    if len(paths) > 1 and (not is_divided or None in named.values()):
        raise TimbrelError(
            f"{root} has several manifests: {name_few([path.name for path in paths])}.",
            "Give one as the data, or a folder that has only those of train, dev and test.",
        )
    recordings = [
        replace(one, split=named[path]) if is_divided else one for path in paths for one in listings[path].recordings
    ]
    return Listing(recordings, [one for listing in listings.values() for one in listing.left_out])


def _refuse_shards(paths: Iterable[Path]) -> None:
    for path in paths:
        if remedy := _SHARDS.get(kind_of(path)):
            raise TimbrelError(f"{path} is an archive or a shard, and Timbrel reads audio from plain files.", remedy)
