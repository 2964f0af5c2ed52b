"""Surveying recordings, once for good: in worker processes, since a decoder can crash on a bad file."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from dataset.cache import entry_folder, entry_path, mark_used, write_entry
from dataset.recordings import Recording
from dataset.working import cores, worked_on
from util.survey import SURVEY_VERSION, Flaw, Survey, Surveyor

_FILES_FOR_A_WORKER = 20  # fewer are done before another has started


def survey_all(hashes: Mapping[Recording, str], root: Path) -> dict[str, Survey | Flaw]:
    """By hash. A flaw is not kept, so that a file that could not be read today is tried again."""
    folder = entry_folder(root, "survey", SURVEY_VERSION)
    found: dict[str, Survey | Flaw] = {}
    fresh: dict[str, Recording] = {}
    for recording, audio_hash in hashes.items():
        if kept := _read(entry_path(folder, audio_hash, ".json")):
            found[audio_hash] = kept
        else:
            fresh.setdefault(audio_hash, recording)
    tasks = {(one.path, one.span): audio_hash for audio_hash, one in fresh.items()}
    in_order = sorted(tasks, key=lambda task: (task[0], task[1] or ()))
    workers = [Surveyor()] * min(cores(), math.ceil(len(tasks) / _FILES_FOR_A_WORKER))
    for task, result in worked_on(workers, in_order, "Checking recordings", lambda task: task[0]):
        found[tasks[task]] = result
        if isinstance(result, Survey):
            write_entry(entry_path(folder, tasks[task], ".json"), json.dumps(asdict(result)).encode())
    return found


def _read(path: Path) -> Survey | None:
    try:
        saved = json.loads(path.read_bytes())
        survey = Survey(**{**saved, "extent": tuple(saved["extent"]), "pieces": tuple(map(tuple, saved["pieces"]))})
    except (OSError, ValueError, TypeError, KeyError):
        return None
    mark_used(path)
    return survey
