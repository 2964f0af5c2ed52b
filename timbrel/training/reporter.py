"""Telling the user how training goes: terminal, log, metrics.jsonl and TensorBoard."""

import math
import sys
import threading
from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean

from torch import nn
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from timbrel.training.config.settings import TOTAL_LOSS, RunSettings
from timbrel.training.progress import TrainingProgress
from timbrel.training.setup.run_folder import RunFolder
from timbrel.training.step import StepResult
from util import metrics_log
from util.log import log, note_bar_drawn, shows_bars

_SMOOTHING = 0.95
_TIME = "seconds_per_step/"


class Reporter:
    def __init__(self, folder: RunFolder, settings: RunSettings, start: TrainingProgress) -> None:
        self._folder, self._settings, self._start = folder, settings, start
        # purge_step hides what an earlier attempt wrote past this point, so that no curve doubles back.
        self.writer = SummaryWriter(str(folder.tensorboard), purge_step=start.steps + 1, flush_secs=20)
        self._bar = tqdm(
            total=1.0,
            bar_format="{percentage:3.0f}%|{bar}| {desc}",
            file=sys.stdout,
            dynamic_ncols=True,
            leave=False,
            disable=not shows_bars(),
        )
        self._excepthook, threading.excepthook = threading.excepthook, self._hush_the_writer
        self._results: list[StepResult] = []
        self._smoothed_loss = math.nan

    def record(self, result: StepResult, progress: TrainingProgress) -> None:
        if not result.skipped:
            self._results.append(result)
            loss, smoothed = self._settings.total_loss(result.losses), self._smoothed_loss
            self._smoothed_loss = loss if math.isnan(smoothed) else _SMOOTHING * smoothed + (1 - _SMOOTHING) * loss
        left = self._seconds_left(progress)
        self._bar.set_description_str(
            f"{_where(progress)}, loss {self._smoothed_loss:.3f}, {tqdm.format_interval(left)} left", refresh=False
        )
        self._bar.update(progress.seconds / (progress.seconds + left) - self._bar.n)
        if not self._bar.disable:
            note_bar_drawn()

    def report(self, progress: TrainingProgress) -> bool:
        """Write the means since the last report; False if no step has counted since."""
        if not self._results:
            return False
        series = defaultdict(list)
        for result in self._results:
            total = self._settings.total_loss(result.losses)
            for name, value in {TOTAL_LOSS: total, **result.losses, **result.tallies}.items():
                series[f"train/{name}"].append(value)
            for phase, norm in result.gradient_norms.items():
                series[f"grad_norm/{phase}"].append(norm)
            for stage, seconds in result.timer.seconds().items():
                series[f"{_TIME}{stage}"].append(seconds)
        scalars = {tag: fmean(values) for tag, values in series.items()}
        scalars.update({f"learning_rate/{phase}": rate for phase, rate in self._results[-1].learning_rates.items()})
        audio_seconds = sum(result.frames for result in self._results) * self._settings.spectrum.clock.period
        times = _section(scalars, _TIME)
        speed = scalars["throughput/steps_per_second"] = 1 / sum(times.values())
        scalars["throughput/audio_seconds_per_second"] = audio_seconds / len(self._results) * speed
        self._results = []
        self._write(scalars, progress)
        shares = ", ".join(f"{stage} {seconds * speed:.0%}" for stage, seconds in times.items())
        left = tqdm.format_interval(self._seconds_left(progress))
        line = f"{_where(progress)}: {listed(_section(scalars, 'train/'))}; {speed:.2f} steps/s ({shares}), {left} left"
        log.info(line, extra={"file_only": shows_bars()})
        return True

    def write_histograms(self, model: nn.Module, progress: TrainingProgress) -> None:
        """Of each parameter, and of its gradient after clipping."""
        for name, parameter in model.named_parameters():
            for kind, values in (("weights", parameter), ("gradients", parameter.grad)):
                if values is not None and values.numel() and values.isfinite().all():
                    self.writer.add_histogram(f"{kind}/{name}", values.detach().float(), progress.steps)

    def announce_validation(self, metrics: Mapping[str, float], progress: TrainingProgress) -> None:
        log.info(f"Validation at step {progress.steps}: {listed(metrics)}")

    def record_validation(self, metrics: Mapping[str, float], progress: TrainingProgress) -> None:
        self._write({metrics_log.VALID + name: value for name, value in metrics.items()}, progress)
        self.writer.flush()

    def close(self) -> None:
        self._bar.close()
        try:
            self.writer.close()
        finally:
            threading.excepthook = self._excepthook

    def _hush_the_writer(self, failure: threading.ExceptHookArgs) -> None:
        """On a full disk TensorBoard's thread would print a traceback; its next call raises the error anyway."""
        if not (isinstance(failure.exc_value, OSError) and type(failure.thread).__module__.startswith("tensorboard")):
            self._excepthook(failure)

    def _seconds_left(self, progress: TrainingProgress) -> float:
        seconds_per_step = (progress.seconds - self._start.seconds) / (progress.steps - self._start.steps)
        return self._settings.limits.seconds_left(progress, seconds_per_step)

    def _write(self, scalars: Mapping[str, float], progress: TrainingProgress) -> None:
        for tag, value in scalars.items():
            self.writer.add_scalar(tag, value, progress.steps)
        record = {"step": progress.steps, "epochs": progress.epochs, "seconds": round(progress.seconds, 2)}
        metrics_log.append_record(self._folder.metrics, {**record, **scalars})


def _where(progress: TrainingProgress) -> str:
    return f"epoch {math.ceil(progress.fractional_epochs)}, step {progress.steps}"


def _section(scalars: Mapping[str, float], prefix: str) -> dict[str, float]:
    return {tag.removeprefix(prefix): value for tag, value in scalars.items() if tag.startswith(prefix)}


def listed(metrics: Mapping[str, float]) -> str:
    """Those of a named validation set get a line of their own."""
    by_set = defaultdict(list)
    for name, value in metrics.items():
        set_name, _, metric = name.rpartition("/")
        by_set[f"\n  {set_name}: " if set_name else ""].append(f"{metric} {value:.3f}")
    return "".join(heading + ", ".join(entries) for heading, entries in by_set.items())
