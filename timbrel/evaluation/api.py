"""`timbrel.evaluate` and `timbrel.score`, and the request that they share with the commands."""

import json
import os
from collections.abc import Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

from timbrel.evaluation.candidate import Changes
from timbrel.evaluation.folder import ReportFolder
from timbrel.evaluation.run import Request, evaluate_once, load_voice
from timbrel.evaluation.testset.protocol import Selection
from util.devices import choose_device
from util.errors import TimbrelError
from util.files import absolute_path, user_path
from util.log import log_to_terminal

Place = str | os.PathLike[str]


def evaluate(
    voice: Place,
    output: Place,
    *,
    data: Place | None = None,
    sources: Place | None = None,
    targets: Place | None = None,
    test_list: Place | None = None,
    pairs: Place | None = None,
    count: int = 60,
    retrieval: float | None = None,
    vocoder: Place | None = None,
    sampling: Mapping[str, Any] | None = None,
    judges: Mapping[str, Any] | None = None,
    seed: int = 0,
    device: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Score a voice as `timbrel evaluate` does, and return what metrics.json holds. Arguments mirror its flags.

    `judges` changes keys of the config's section, such as {"asr": "openai/whisper-small"}.
    """
    selection = selection_of(count, data=data, sources=sources, targets=targets, test_list=test_list, pairs=pairs)
    request = request_of(output, selection, judges, device, seed, {})
    changes = Changes(sampling or {}, None if vocoder is None else os.fspath(vocoder), retrieval)
    with log_to_terminal():
        evaluate_once([load_voice(user_path(voice), changes)], request, overwrite)
    return json.loads(request.folder.metrics.read_bytes())


def score(
    systems: Mapping[str, Place],
    output: Place,
    *,
    pairs: Place,
    data: Place,
    sources: Place | None = None,
    judges: Mapping[str, Any] | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Score the folders in `systems`, by name, as `timbrel score` does, and return what metrics.json holds."""
    if not isinstance(systems, Mapping) or not systems:
        raise TimbrelError('Name the folders to score, such as {"rvc": "rvc_output"}.')
    request = request_of(output, selection_of(1, data=data, sources=sources, pairs=pairs), judges, device, 0, systems)
    with log_to_terminal():
        evaluate_once([], request, overwrite)
    return json.loads(request.folder.metrics.read_bytes())


def selection_of(count: int, **places: Place | None) -> Selection:
    """Check `count`, and make each of the `places` that is given absolute."""
    if not isinstance(count, Integral) or count < 1:
        raise TimbrelError(f"count is a whole number above 0, and not {count!r}.")
    return Selection(count=int(count), **{key: _path(key, one) for key, one in places.items() if one is not None})


def request_of(
    output: Place,
    selection: Selection,
    judges: Mapping[str, Any] | None,
    device: str | None,
    seed: int,
    systems: Mapping[str, Place],
) -> Request:
    external = {str(name): Path(_path("system", place)) for name, place in systems.items()}
    folder = ReportFolder(Path(_path("output", output)))
    return Request(folder, selection, judges or {}, choose_device(device), seed, external)


def _path(name: str, given: Place) -> str:
    if os.fspath(given) == "":
        raise TimbrelError(f"The path after --{name.replace('_', '-')} is empty. Name one, or leave the flag out.")
    return absolute_path(os.fspath(given))
