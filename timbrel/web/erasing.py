"""Permanent deletion, of the trash and of the files that the studio has derived from voices and recordings."""

from contextlib import suppress

from dataset.cache.folders import cache_root, forget
from dataset.cache.hashing import hash_file
from timbrel.web.jobs import Job
from timbrel.web.library import Library
from timbrel.web.tasks import write_preview
from timbrel.web.workspace import Workspace
from util.audio.reader import AUDIO_SUFFIXES
from util.audio.writer import is_tagged_synthetic
from util.errors import TimbrelError
from util.files import patiently, remove_folder


def empty_trash(workspace: Workspace) -> None:
    """Delete the trash, and the cached features of its recordings, which include their sound."""
    trash, hashes = workspace.own / "trash", []
    for path in (path for path in trash.rglob("*") if path.suffix.lower() in AUDIO_SUFFIXES):
        with suppress(TimbrelError):  # what cannot be read has no features
            hashes.append(hash_file(path))
    forget(cache_root(workspace.root / "dump"), hashes)
    Library(workspace).sweep_cache()
    remove_folder(trash)


def clear_leftovers(workspace: Workspace) -> None:
    """Delete what killed processes and earlier releases have left. The cache fills again as it is needed."""
    remove_folder(workspace.own / "cache")
    Job.sweep_uploads(workspace)
    for path in workspace.own.glob("jobs/*/previews/*_source.*"):
        patiently(path.unlink)
    for job in Job.all_in(workspace):
        if job.request["kind"] == "speakers" and not job.is_active:  # it holds real voices, for a page that is closed
            remove_folder(job.folder)
    for path in workspace.own.glob("jobs/*/previews/*_result.flac"):
        if not is_tagged_synthetic(path):
            with suppress(TimbrelError):  # a damaged preview cannot be played either
                write_preview(path, path)
