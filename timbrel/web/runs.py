"""How a run is doing, read from its status, metrics and previews. A run that a terminal has started shows alike."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from model.registry import TRAINERS
from timbrel.training.setup.old_runs import migrate_run
from timbrel.training.setup.run_folder import PREVIEW_FILES, RunFolder
from timbrel.training.setup.status import read_status
from timbrel.training.validation.metrics import HIGHER_IS_BETTER
from timbrel.web.jobs import is_training
from timbrel.web.workspace import NotFoundError, Workspace
from util import metrics_log
from util.config.tree import read_config
from util.errors import Problem, TimbrelError

_CLEAR_GAIN, _MOST_POINTS = 0.01, 400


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
    status = read_status(folder.status) or migrate_run(folder, writes=not is_training(run))
    metric, records = _settings(folder).get("best_by", ""), metrics_log.read_records(folder.metrics)

    starts = list[dict[str, Any]]()
    with suppress(OSError, ValueError):
        starts = folder.starts()
    # Scores from before the validation items or the metric changed cannot be compared with later ones.
    changed_at = max((one["step"] for one in starts if one.get("scores_changed")), default=0)

    def curve(tag: str, after: int) -> list[tuple[float, float]]:
        return [(one["seconds"] / 60, one[tag]) for one in records if one.get(tag) is not None and one["step"] > after]

    def errors(after: int) -> list[float]:
        return [sign * score for _, score in curve(metrics_log.VALID + metric, after)]

    curves = {"training": curve("train/loss", 0), "validation": curve("valid/loss", changed_at)}
    sign, latest = -1 if metric in HIGHER_IS_BETTER else 1, None
    if starts and (best := starts[-1].get("best")) and (since := errors(step := starts[-1]["step"])):
        verdict = _change(sign * best["score"], min(since))
        latest = {"from_step": step, "before": best["score"], "after": sign * min(since), "trend": verdict}
    steps = [step for step in folder.preview_steps() if folder.preview(step, "reconstructed").is_file()]
    return {
        **{key: status.get(key) for key in ("phase", "step", "minutes", "progress", "seconds_left", "best")},
        "finished": status["ending"] == "finished",
        "activity": status.get("activity") and workspace.describe(Problem(status["activity"])),
        "failure": status.get("error") and workspace.describe(Problem(**status["error"])),
        "curves": {name: points[:: len(points) // _MOST_POINTS + 1] for name, points in curves.items()},
        "trend": trend(errors(changed_at)),
        "scores_changed_at": changed_at or None,
        "latest_start": latest,
        "previews": steps,
        "conversions": [step for step in steps if folder.preview(step, "converted").is_file()],
    }


def trend(errors: Sequence[float]) -> str:
    """Compare the last third of the validations with the best before: unknown, improving, levelled or worsening."""
    if len(errors) < 3:
        return "unknown"
    recent = max(1, len(errors) // 3)
    return _change(min(errors[:-recent]), min(errors[-recent:]))


def _change(before: float, after: float) -> str:
    gain = (before - after) / max(abs(before), 1e-9)
    return "improving" if gain > _CLEAR_GAIN else "worsening" if gain < -_CLEAR_GAIN else "levelled"


def preview(run: Path, step: int, name: str) -> Path:
    """Return the file of a validation's picture or sound."""
    if name not in PREVIEW_FILES or not (path := RunFolder(run).preview(step, name)).is_file():
        raise NotFoundError(f"The run has no preview '{name}' of step {step}.")
    return path


def _settings(folder: RunFolder) -> Mapping[str, Any]:
    """Return a run's resolved settings, which are empty until it has prepared its data."""
    with suppress(OSError, TimbrelError):
        return _read_settings(folder.resolved_config, folder.resolved_config.stat().st_mtime_ns)
    return {}


@lru_cache(maxsize=512)
def _read_settings(path: Path, _mtime: int) -> Mapping[str, Any]:
    return read_config(path)
