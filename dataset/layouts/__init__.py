"""Listing the recordings at a path with their speakers and transcripts, in any of the layouts in docs/data.md."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

from dataset.layouts.folders import list_folder
from dataset.layouts.kaldi import SCRIPT_NAME, list_kaldi
from dataset.layouts.manifest import is_manifest, read_manifest
from dataset.layouts.transcripts import with_transcripts
from dataset.recordings import Listing, Recording, printable
from util.audio.reader import is_audio_file
from util.errors import TimbrelError, name_few
from util.log import log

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
    if not is_audio_file(path):
        return _list_manifest(path)
    found = with_transcripts([Recording(path, printable(path.name), "", None, is_speaker_guessed=True)], path)
    return Listing([replace(one, speaker=one.speaker or printable(path.stem)) for one in found])


def _list_manifest(path: Path) -> Listing:
    recordings = read_manifest(path)
    if absent := [one.name for one in recordings if not os.path.isfile(one.path)]:
        log.warning(f"{len(absent)} of the {len(recordings)} rows of {path} match no file: {name_few(absent)}.")
    if recordings[0].is_speaker_guessed and len(folders := {one.path.parent.name for one in recordings}) > 1:
        log.warning(
            f"{path} has no speaker column, so all of it is one speaker, though it has the folders {name_few(folders)}."
        )
    return Listing(recordings)


def _list_folder(root: Path, is_one_speaker: bool) -> Listing:
    if (root / SCRIPT_NAME).is_file():
        return list_kaldi(root)
    match [path for name in _MANIFEST_NAMES if (path := root / name).is_file() and is_manifest(path)]:
        case []:
            return list_folder(root, is_one_speaker)
        case [manifest]:
            log.info(f"Taking the recordings that {manifest} lists.")
            return _list_manifest(manifest)
        case manifests:
            raise TimbrelError(f"Both {manifests[0]} and {manifests[1]} list recordings. Give one of them as the data.")
