"""How a run is doing, read from its status, metrics and previews. A run that a terminal has started shows alike."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from model.registry import TRAINERS
from timbrel.training.progress import Limits, TrainingProgress
from timbrel.training.setup.run_folder import PREVIEW_FILES, RunFolder
from timbrel.training.setup.status import position_of, read_status
from timbrel.training.validation.metrics import HIGHER_IS_BETTER
from timbrel.web.workspace import NotFoundError, Workspace
from util import metrics_log
from util.config.tree import read_config
from util.errors import Problem, TimbrelError

_CLEAR_GAIN, _MOST_POINTS = 0.01, 400
_LEAST_SHARE_OF_A_FINISHED_RUN = 0.9  # it may end with the last whole epoch that fits


def is_voice_run(place: Path) -> bool:
    """Whether a folder is the run of a decoder. One whose trainer is not known, or not yet, counts as one."""
    folder = RunFolder(place)
    if not (folder.checkpoints.is_dir() and folder.log.is_file()):
        return False
    with suppress(KeyError, TimbrelError):
        return TRAINERS[_settings(folder)["trainer"]].converts
    return True


def minutes_of(run: Path) -> float:
    """Return the minutes for which a run has trained."""
    records = metrics_log.read_records(RunFolder(run).metrics)
    return float(records[-1]["seconds"]) / 60 if records else 0.0


def progress_of(run: Path, workspace: Workspace) -> dict[str, Any]:
    """Return what the page shows of a run: its status, its loss curves, their trend and the steps of its previews."""
    folder = RunFolder(run)
    settings, records = _settings(folder), metrics_log.read_records(folder.metrics)
    status, metric = read_status(folder.status) or _status_by_metrics(settings, records), settings.get("best_by", "")

    def curve(tag: str) -> list[tuple[float, float]]:
        return [(one["seconds"] / 60, one[tag]) for one in records if one.get(tag) is not None]

    curves = {"training": curve("train/loss"), "validation": curve("valid/loss")}
    sign = -1 if metric in HIGHER_IS_BETTER else 1
    return {
        **{key: status.get(key) for key in ("step", "minutes", "progress", "seconds_left", "best")},
        "finished": status["ending"] == "finished",
        "activity": status.get("activity") and workspace.describe(Problem(status["activity"])),
        "failure": status.get("error") and workspace.describe(Problem(**status["error"])),
        "curves": {name: points[:: len(points) // _MOST_POINTS + 1] for name, points in curves.items()},
        "trend": trend([sign * score for _, score in curve(metrics_log.VALID + metric)]),
        "previews": [step for step in folder.preview_steps() if folder.preview(step, "reconstructed").is_file()],
    }


def trend(errors: Sequence[float]) -> str:
    """Compare the last third of the validations with the best before: unknown, improving, levelled or worsening."""
    if len(errors) < 3:
        return "unknown"
    recent = max(1, len(errors) // 3)
    before = min(errors[:-recent])
    gain = (before - min(errors[-recent:])) / max(abs(before), 1e-9)
    return "improving" if gain > _CLEAR_GAIN else "worsening" if gain < -_CLEAR_GAIN else "levelled"


def preview(run: Path, step: int, name: str) -> Path:
    """Return the file of a validation's picture or sound."""
    if name not in PREVIEW_FILES or not (path := RunFolder(run).preview(step, name)).is_file():
        raise NotFoundError(f"The run has no preview '{name}' of step {step}.")
    return path


def _status_by_metrics(settings: Mapping[str, Any], records: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Estimate the status of a run that has no status file. A finished run has ended with a validation."""
    last: Mapping[str, Any] = records[-1] if records else {"step": 0, "epochs": 0, "seconds": 0.0}
    limits = Limits(settings.get("epochs"), settings.get("max_steps"), settings.get("max_minutes"))
    position = position_of(TrainingProgress(1, last["step"], last["epochs"], 0, last["seconds"]), limits)
    is_finished = metrics_log.is_validation(last) and position["progress"] >= _LEAST_SHARE_OF_A_FINISHED_RUN
    return {**position, "ending": "finished" if is_finished else None}


def _settings(folder: RunFolder) -> Mapping[str, Any]:
    """Return a run's resolved settings, which are empty until it has prepared its data."""
    with suppress(OSError, TimbrelError):
        return _read_settings(folder.resolved_config, folder.resolved_config.stat().st_mtime_ns)
    return {}


@lru_cache(maxsize=512)
def _read_settings(path: Path, _mtime: int) -> Mapping[str, Any]:
    return read_config(path)
