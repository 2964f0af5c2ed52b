"""Logging a run to Weights & Biases and MLflow, through callbacks. A tracker that fails never ends the run."""

import json
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from timbrel.training.callbacks import Callback, Progress
from timbrel.training.config.settings import RunSettings
from timbrel.training.setup.run_folder import RunFolder
from util.config.tree import leaves
from util.errors import TimbrelError
from util.log import log
from util.pretrained import first_line

_PROJECT = "timbrel"


class _WeightsAndBiases:
    def __init__(self, folder: RunFolder, name: str, settings: Mapping[str, Any]) -> None:
        import wandb

        project = os.environ.get("WANDB_PROJECT", _PROJECT)
        quiet = wandb.Settings(console="off", disable_git=True, save_code=False)
        self._run = wandb.init(
            project=project, id=folder.run_id(), name=name, dir=folder.path, resume="allow", settings=quiet
        )
        self._run.config.update(dict(settings), allow_val_change=True)
        self._run.define_metric("*", step_metric="step")  # its own step may never go back, as a run's does after a kill

    def log(self, scalars: Mapping[str, float], step: int) -> None:
        self._run.log({**scalars, "step": step})

    def close(self, ending: str) -> None:
        self._run.finish(exit_code=int(ending == "FAILED"))


class _MLflow:
    def __init__(self, folder: RunFolder, name: str, settings: Mapping[str, Any]) -> None:
        from mlflow import MlflowClient
        from mlflow.entities import Param, RunTag

        self._client = client = MlflowClient()
        project, own = os.environ.get("MLFLOW_EXPERIMENT_NAME", _PROJECT), folder.run_id()
        found = client.get_experiment_by_name(project)
        experiment = found.experiment_id if found else client.create_experiment(project)
        earlier = client.search_runs([experiment], f"tags.timbrel_run_id = '{own}'")
        run = earlier[0] if earlier else client.create_run(experiment, tags={"timbrel_run_id": own}, run_name=name)
        self._id, known = run.info.run_id, run.data.params
        texts = {key: one if isinstance(one, str) else json.dumps(one) for key, one in leaves(settings).items()}
        client.update_run(self._id, status="RUNNING")
        client.log_batch(
            self._id,
            params=[Param(key, text) for key, text in texts.items() if key not in known],
            # MLflow refuses to change a parameter.
            tags=[RunTag(f"now.{key}", text) for key, text in texts.items() if known.get(key, text) != text],
        )

    def log(self, scalars: Mapping[str, float], step: int) -> None:
        from mlflow.entities import Metric

        now = round(1000 * time.time())
        self._client.log_batch(self._id, [Metric(tag, value, now, step) for tag, value in scalars.items()])

    def close(self, ending: str) -> None:
        self._client.set_terminated(self._id, ending)


_TRACKERS: dict[str, type[_WeightsAndBiases | _MLflow]] = {"wandb": _WeightsAndBiases, "mlflow": _MLflow}


@contextmanager
def tracking(settings: RunSettings, folder: RunFolder) -> Iterator[list[Callback]]:
    """Give the callbacks of the config's `trackers`, and tell those how the block has ended."""
    for absent in (one for one in settings.trackers if find_spec(one) is None):
        raise TimbrelError(f"{absent} is not installed.", f'Run pip install -e ".[{absent}]", or set trackers=[].')
    started, ending = dict[str, _WeightsAndBiases | _MLflow](), "FAILED"

    def start(progress: Progress) -> None:
        title = "/".join(folder.path.absolute().parts[-2:])
        for name in dict.fromkeys(settings.trackers):
            with _spared(name):
                started[name] = _TRACKERS[name](folder, title, progress.settings)

    def send(progress: Progress) -> None:
        for name, tracker in started.items():
            with _spared(name):
                tracker.log(progress.scalars, progress.step)

    try:
        callbacks = [Callback(start, "start"), Callback(send, "report"), Callback(send, "validation")]
        yield callbacks if settings.trackers else []
        ending = "FINISHED"
    except KeyboardInterrupt:
        ending = "KILLED"
        raise
    finally:
        for name, tracker in started.items():
            with _spared(name):
                tracker.close(ending)


@contextmanager
def _spared(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # from the tracker, its store or the network
        log.warning(f"Cannot log to {name}, and training goes on: {first_line(error)}")
