"""`timbrel.evaluate` and `timbrel.score`, which the commands of those names call."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from timbrel.evaluation import run
from timbrel.evaluation.candidate import Candidate, Changes
from timbrel.evaluation.folder import PathLike, name_of_run, unique_name
from timbrel.evaluation.testset.protocol import Selection
from util.errors import TimbrelError
from util.files import user_path
from util.log import log_to_terminal


def evaluate(
    voice: PathLike,
    output: PathLike,
    *,
    data: PathLike | None = None,
    sources: PathLike | None = None,
    targets: PathLike | None = None,
    test_list: PathLike | None = None,
    pairs: PathLike | None = None,
    count: int = 60,
    retrieval: float | None = None,
    vocoder: PathLike | None = None,
    sampling: Mapping[str, Any] | None = None,
    judges: Mapping[str, Any] | None = None,
    seed: int = 0,
    device: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Score a voice as `timbrel evaluate` does, and return what metrics.json holds. Arguments mirror its flags.

    `judges` changes keys of the config's section, such as {"asr": "openai/whisper-small"}.
    """
    selection = Selection.of(count, data=data, sources=sources, targets=targets, test_list=test_list, pairs=pairs)
    request = run.Request.of(output, selection, judges, device, seed, {})
    changes = Changes(sampling or {}, None if vocoder is None else os.fspath(vocoder), retrieval)
    with log_to_terminal():
        place = user_path(voice)
        return _new_report([Candidate.load(unique_name(name_of_run(place), ()), place, changes)], request, overwrite)


def score(
    systems: Mapping[str, PathLike],
    output: PathLike,
    *,
    pairs: PathLike,
    data: PathLike,
    sources: PathLike | None = None,
    judges: Mapping[str, Any] | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Score the folders in `systems`, by name, as `timbrel score` does, and return what metrics.json holds."""
    if not isinstance(systems, Mapping) or not systems:
        raise TimbrelError('Name the folders to score, such as {"rvc": "rvc_output"}.')
    request = run.Request.of(output, Selection.of(data=data, sources=sources, pairs=pairs), judges, device, 0, systems)
    with log_to_terminal():
        return _new_report([], request, overwrite)


def _new_report(voices: Sequence[Candidate], request: run.Request, overwrite: bool) -> dict[str, Any]:
    """Evaluate into a new report. If another tool's audio fails, the report on the rest is written before the error."""
    if request.folder.metrics.exists() and not overwrite:
        raise TimbrelError(f"{request.folder.path} already holds a report. Choose another -o, or add --overwrite.")
    request.check_folders(root for voice in voices for root in voice.corpora)
    with request.folder.claimed():
        run.check_complete(run.evaluate(voices, request, {}), request.external)
        return json.loads(request.folder.metrics.read_bytes())
