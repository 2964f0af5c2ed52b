"""Deciding whether a command goes on with the run in its folder, and telling what has changed since."""

from pathlib import Path
from typing import Any

from dataset.corpus import Corpus
from model.checkpoint import check_whole
from timbrel.training.hardware import Hardware
from timbrel.training.settings import RunSettings
from timbrel.training.shelf import Shelf
from timbrel.training.start import Start
from util.config import differences
from util.errors import TimbrelError
from util.log import log


def read_given(path: Path, settings: RunSettings) -> Start:
    """What -p names. Unless it is sound, nothing starts, whatever else the folder holds."""
    try:
        check_whole(path)
        start = Start.read(path, resumes=not settings.load_only_params)
    except TimbrelError as error:
        raise TimbrelError(f"{error} A run that has checkpoints of its own goes on without -p.") from error
    if start.resumes and settings.skip_weights and start.changes(settings, ["skip_weights"]):
        raise TimbrelError("skip_weights is for fine-tuning, and -p alone resumes. Add load_only_params=true.")
    return start


def choose_start(shelf: Shelf, given: Start | None, afresh: str) -> Start | None:
    """`afresh` tells the user how to get a fresh start."""
    if given is not None and given.resumes and given.run_id == shelf.run_id:
        return given  # going back
    if (latest := shelf.latest()) is None:
        if given is None:
            shelf.check_unused(afresh)
        return given
    newest = Start.read(latest, resumes=True)
    if given is None or given.began(newest):
        began = "" if given is None else f" It began from {given.path}, which is not loaded again."
        log.info(f"This run already has checkpoints, so it goes on.{began} For a fresh start, {afresh}.")
        return newest
    if given.run_id == shelf.run_id:
        return given
    raise TimbrelError(
        f"The run in {latest.parent.parent} is at step {newest.position.steps}, and did not begin from {given.path}. "
        f"To go on with it, leave out -p. To start from that file, {afresh}."
    )


def circumstances(corpus: Corpus, hardware: Hardware, settings: RunSettings) -> dict[str, Any]:
    return {
        "hardware": hardware.describe(),
        "batches a step": hardware.processes * settings.accumulate,
        "recordings": len(corpus.hashes()),
    }


def tell_changes(start: Start, settings: RunSettings, corpus: Corpus, hardware: Hardware) -> None:
    changes = start.changes(settings, RunSettings.model_fields)
    if start.circumstances:
        changes += differences(start.circumstances, circumstances(corpus, hardware, settings))
        if added := sum(not start.ledger.has_bytes(audio_hash) for audio_hash in corpus.hashes().values()):
            changes.append(f"new recordings: {added}")
    if changes:
        log.info(f"Changed since the checkpoint: {'; '.join(changes)}.")
