"""Finding the recordings at a path, and whose they are, in whichever layout they come."""

from collections import Counter
from pathlib import Path

from dataset.layouts.folders import list_folder
from dataset.layouts.kaldi import SCRIPT_NAME, list_kaldi
from dataset.layouts.manifest import manifest_table, read_manifest
from dataset.layouts.transcripts import Transcripts
from dataset.recordings import Listing, Recording, printable
from util.audio.reader import is_audio_file
from util.errors import TimbrelError
from util.log import log

_MANIFEST_NAMES = ("manifest.csv", "manifest.tsv", "metadata.csv", "metadata.tsv")


def list_corpus(root: Path) -> Listing:
    """`root` is a folder, a manifest or one recording. docs/data.md has the layouts."""
    if not root.exists():
        raise TimbrelError(f"{root} does not exist. Give a folder of recordings, a manifest or one recording.")
    listing = _list_folder(root) if root.is_dir() else _list_file(root)
    if not listing.recordings:
        recording, reason = listing.left_out[0]
        raise TimbrelError(f"Nothing in {root} can be used. The first, {recording.name}: {reason}.")
    return listing


def find_recordings(root: Path) -> list[Recording]:
    """For a corpus that gets no report."""
    listing = list_corpus(root)
    for reason, count in Counter(reason for _, reason in listing.left_out).items():
        log.warning(f"Leaving out {count} recording(s) in {root}. Of each: {reason}.")
    return listing.recordings


def _list_file(path: Path) -> Listing:
    if path.name == SCRIPT_NAME:
        return list_kaldi(path.parent)
    if not is_audio_file(path):
        return Listing(read_manifest(path))
    text = Transcripts(path.parent).of(Path(path.name))
    return Listing([Recording(path, printable(path.name), printable(path.stem), text)])


def _list_folder(root: Path) -> Listing:
    if (root / SCRIPT_NAME).is_file():
        return list_kaldi(root)
    match [path for name in _MANIFEST_NAMES if (path := root / name).is_file() and manifest_table(path)]:
        case []:
            return list_folder(root)
        case [manifest]:
            log.info(f"Taking the recordings that {manifest} lists.")
            return Listing(read_manifest(manifest))
        case manifests:
            raise TimbrelError(f"Both {manifests[0]} and {manifests[1]} list recordings. Give one of them as the data.")
