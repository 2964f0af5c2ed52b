"""Deciding whether a command goes on with the run in its folder, and telling what has changed since."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from dataset.corpus import Corpus
from model.files.checkpoints import EasyVCCheckpointError, check_whole
from timbrel.training.hardware import Hardware
from timbrel.training.limits import LIMIT_KEYS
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
    except EasyVCCheckpointError:
        raise
    except TimbrelError as error:
        raise TimbrelError(f"{error} A run that has checkpoints of its own goes on without -p.") from error
    if start.resumes and settings.skip_weights and start.changes(settings, ["skip_weights"]):
        raise TimbrelError("skip_weights is for fine-tuning, and -p alone resumes. Add load_only_params=true.")
    return start


def choose_start(shelf: Shelf, given: Start | None, settings: RunSettings, afresh: str) -> Start | None:
    """`afresh` tells the user how to get a fresh start."""
    is_own = given is not None and given.run_id == shelf.run_id
    if (latest := shelf.latest()) is None:
        if given is None:
            shelf.check_none_brought(afresh)
        if not is_own:
            shelf.check_none_damaged(afresh)
        return given
    newest = Start.read(latest, resumes=True)
    if given is not None and is_own and given.resumes:
        return _go_back(given, newest, settings)
    if given is None or given.began(newest):
        began = "" if given is None else f" It began from {given.path}, which is not loaded again."
        log.info(f"This run already has checkpoints, so it goes on.{began} For a fresh start, {afresh}.")
        return newest
    if is_own:
        return given
    raise TimbrelError(
        f"The run in {latest.parent.parent} is at step {newest.position.steps}, and did not begin from {given.path}. "
        f"To go on with it, leave out -p. To start from that file, {afresh}."
    )


def _go_back(given: Start, newest: Start, settings: RunSettings) -> Start:
    """Only once for the same command, whose second try would but repeat the steps of the first."""
    path = str(given.path.resolve())
    changes = newest.changes(newest.with_same_encoder(settings), RunSettings.model_fields.keys() - LIMIT_KEYS)
    if newest.went_back_to != path or changes:
        return replace(given, went_back_to=path)
    log.info(f"This run has already gone on from {given.path} with these settings, so it takes its newest checkpoint.")
    return newest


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
