"""Telling the user how training goes: terminal, log, metrics.jsonl and TensorBoard."""

import json
import math
import sys
from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean

from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from timbrel.training.position import Position
from timbrel.training.run_folder import RunFolder
from timbrel.training.settings import TOTAL_LOSS, RunSettings
from timbrel.training.stepper import StepResult
from util.log import log
from util.progress import on_terminal

_SMOOTHING = 0.95


class Reporter:
    def __init__(self, folder: RunFolder, settings: RunSettings, start: Position) -> None:
        self._folder, self._settings, self._start = folder, settings, start
        # purge_step hides what an earlier attempt wrote past this point, so that no curve doubles back.
        self.writer = SummaryWriter(str(folder.tensorboard), purge_step=start.steps + 1, flush_secs=20)
        self._bar = tqdm(
            total=1.0,
            bar_format="{percentage:3.0f}%|{bar}| {desc}",
            file=sys.stdout,
            dynamic_ncols=True,
            leave=False,
            disable=not on_terminal(),
        )
        self._results: list[StepResult] = []
        self._busy_seconds = 0.0
        self._smoothed_loss = math.nan

    def record(self, result: StepResult, position: Position, busy_seconds: float) -> None:
        """Take note of a step that took `busy_seconds`, loading included."""
        if not result.skipped:
            self._results.append(result)
            self._busy_seconds += busy_seconds
            loss, smoothed = self._settings.total_loss(result.losses), self._smoothed_loss
            self._smoothed_loss = loss if math.isnan(smoothed) else _SMOOTHING * smoothed + (1 - _SMOOTHING) * loss
        left = self._seconds_left(position)
        self._bar.set_description_str(
            f"{_where(position)}, loss {self._smoothed_loss:.3f}, {tqdm.format_interval(left)} left", refresh=False
        )
        self._bar.update(position.seconds / (position.seconds + left) - self._bar.n)

    def report(self, position: Position) -> None:
        """Write the means since the last report."""
        if not self._results:
            return
        series = defaultdict(list)
        for result in self._results:
            for name, value in {TOTAL_LOSS: self._settings.total_loss(result.losses), **result.losses}.items():
                series[f"train/{name}"].append(value)
            for phase, norm in result.gradient_norms.items():
                series[f"grad_norm/{phase}"].append(norm)
        scalars = {tag: fmean(values) for tag, values in series.items()}
        scalars.update({f"learning_rate/{phase}": rate for phase, rate in self._results[-1].learning_rates.items()})
        audio_seconds = sum(result.frames for result in self._results) * self._settings.spectrum.clock.period
        speed = scalars["throughput/steps_per_second"] = len(self._results) / self._busy_seconds
        scalars["throughput/audio_seconds_per_second"] = audio_seconds / self._busy_seconds
        self._results, self._busy_seconds = [], 0.0
        self._write(scalars, position)
        left = tqdm.format_interval(self._seconds_left(position))
        line = f"{_where(position)}: {_listed(scalars, 'train/')}; {speed:.2f} steps/s, {left} left"
        log.info(line, extra={"file_only": on_terminal()})

    def announce_validation(self, figures: Mapping[str, float], position: Position) -> None:
        log.info(f"Validation at step {position.steps}: {_listed(figures, '')}")

    def record_validation(self, figures: Mapping[str, float], position: Position) -> None:
        self._write({f"valid/{name}": value for name, value in figures.items()}, position)

    def close(self) -> None:
        self._bar.close()
        self.writer.close()

    def _seconds_left(self, position: Position) -> float:
        seconds_per_step = (position.seconds - self._start.seconds) / (position.steps - self._start.steps)
        return self._settings.limits.seconds_left(position, seconds_per_step)

    def _write(self, scalars: Mapping[str, float], position: Position) -> None:
        for tag, value in scalars.items():
            self.writer.add_scalar(tag, value, position.steps)
        record = {"step": position.steps, "epochs": position.epochs, "seconds": round(position.seconds, 2)}
        finite = {tag: value if math.isfinite(value) else None for tag, value in scalars.items()}  # JSON has no NaN
        with self._folder.metrics.open("a", encoding="utf-8") as file:
            file.write(json.dumps({**record, **finite}) + "\n")


def _where(position: Position) -> str:
    return f"epoch {math.ceil(position.fractional_epochs)}, step {position.steps}"


def _listed(scalars: Mapping[str, float], prefix: str) -> str:
    return ", ".join(
        f"{tag.removeprefix(prefix)} {value:.3f}" for tag, value in scalars.items() if tag.startswith(prefix)
    )
