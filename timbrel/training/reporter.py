"""Telling the user how training goes: terminal, log, metrics.jsonl and TensorBoard."""

import json
import math
import sys
import threading
from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import Any

from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from torch import nn
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from timbrel.training.config.settings import TOTAL_LOSS, RunSettings
from timbrel.training.progress import TrainingProgress
from timbrel.training.setup.run_folder import RunFolder
from timbrel.training.step import StepResult
from util import metrics_log
from util.audio.writer import SYNTHETIC_COMMENT, write_blocks
from util.config.tree import leaves
from util.files import atomic_write, remove_folder
from util.log import log, note_bar_drawn, shows_bars

_SMOOTHING = 0.95
_TIME = "seconds_per_step/"


class _PreviewKeepingWriter(SummaryWriter):
    """A TensorBoard writer that also saves each validation's first preview as plain files, which the studio serves."""

    def __init__(self, folder: RunFolder, steps: int) -> None:
        # What an earlier attempt wrote past this step is purged, so that no curve doubles back.
        super().__init__(str(folder.tensorboard), purge_step=steps + 1, flush_secs=20)
        for step in folder.preview_steps():
            if step > steps:
                remove_folder(folder.previews / str(step))
        self._folder = folder

    def add_image(self, tag: str, img_tensor: Any, global_step: Any = None, *rest: Any, **options: Any) -> None:
        super().add_image(tag, img_tensor, global_step, *rest, **options)
        if path := self._folder.new_preview(tag, global_step):
            from matplotlib.image import imsave  # late: it takes half a second, in every process of a run

            with atomic_write(path, durable=False) as file:
                imsave(file, img_tensor, format="png")

    def add_audio(
        self, tag: str, snd_tensor: Any, global_step: Any = None, sample_rate: int = 44100, walltime: Any = None
    ) -> None:
        super().add_audio(tag, snd_tensor, global_step, sample_rate, walltime)
        if path := self._folder.new_preview(tag, global_step):
            write_blocks(path, [snd_tensor], sample_rate, len(snd_tensor), SYNTHETIC_COMMENT)


class Reporter:
    """Collects the results of steps, and writes their means to the log, metrics.jsonl and TensorBoard."""

    def __init__(self, folder: RunFolder, settings: RunSettings, start: TrainingProgress) -> None:
        self._folder, self._settings, self._start = folder, settings, start
        self.writer: SummaryWriter = _PreviewKeepingWriter(folder, start.steps)
        self.latest: Mapping[str, float] = {}  # the scalars that were written last
        self._write_hyperparameters()
        self.seconds_left: float | None = None  # unknown before the first step
        self._bar = tqdm(
            total=1.0,
            bar_format="{percentage:3.0f}%|{bar}| {desc}",
            file=sys.stdout,
            dynamic_ncols=True,
            leave=False,
            disable=not shows_bars(),
        )
        self._excepthook, threading.excepthook = threading.excepthook, self._silence_writer_thread
        self._results: list[StepResult] = []
        self._smoothed_loss = math.nan

    def record(self, result: StepResult, progress: TrainingProgress) -> None:
        """Keep a step's result for the next report, and redraw the progress bar."""
        if not result.skipped:
            self._results.append(result)
            loss, smoothed = self._settings.total_loss(result.losses), self._smoothed_loss
            self._smoothed_loss = loss if math.isnan(smoothed) else _SMOOTHING * smoothed + (1 - _SMOOTHING) * loss
        seconds_per_step = (progress.seconds - self._start.seconds) / (progress.steps - self._start.steps)
        left = self.seconds_left = self._settings.limits.seconds_left(progress, seconds_per_step)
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
        left = tqdm.format_interval(self.seconds_left or 0)
        line = f"{_where(progress)}: {listed(_section(scalars, 'train/'))}; {speed:.2f} steps/s ({shares}), {left} left"
        log.info(line, extra={"file_only": shows_bars()})
        return True

    def write_histograms(self, model: nn.Module, progress: TrainingProgress) -> None:
        """Write a histogram of each parameter, and of its gradient after clipping."""
        for name, parameter in model.named_parameters():
            for kind, values in (("weights", parameter), ("gradients", parameter.grad)):
                if values is not None and values.numel() and values.isfinite().all():
                    self.writer.add_histogram(f"{kind}/{name}", values.detach().float(), progress.steps)

    def record_validation(self, metrics: Mapping[str, float], progress: TrainingProgress) -> None:
        self._write({metrics_log.VALID + name: value for name, value in metrics.items()}, progress)
        self.writer.flush()

    def record_best(self, metrics: Mapping[str, float], progress: TrainingProgress) -> None:
        """Write the metrics of a new best.pth. TensorBoard's HParams shows each tag's last value."""
        for name, value in metrics.items():
            self.writer.add_scalar(f"best/{name}", value, progress.steps)

    def _write_hyperparameters(self) -> None:
        """Write no list of the experiment's columns, or TensorBoard would hide those of other decoders' runs."""
        settings = leaves(self._settings.model_dump(mode="json"))
        plain = {key: one if isinstance(one, str | int | float) else json.dumps(one) for key, one in settings.items()}
        self.writer._get_file_writer().add_summary(hparams_pb(plain, trial_id=str(self._folder.path)))

    def close(self) -> None:
        self._bar.close()
        try:
            self.writer.close()
        finally:
            threading.excepthook = self._excepthook

    def _silence_writer_thread(self, failure: threading.ExceptHookArgs) -> None:
        """On a full disk TensorBoard's thread would print a traceback; its next call raises the error anyway."""
        if not (isinstance(failure.exc_value, OSError) and type(failure.thread).__module__.startswith("tensorboard")):
            self._excepthook(failure)

    def _write(self, scalars: Mapping[str, float], progress: TrainingProgress) -> None:
        self.latest = scalars
        for tag, value in scalars.items():
            self.writer.add_scalar(tag, value, progress.steps)
        record = {"step": progress.steps, "epochs": progress.epochs, "seconds": round(progress.seconds, 2)}
        metrics_log.append_record(self._folder.metrics, {**record, **scalars})


def _where(progress: TrainingProgress) -> str:
    return f"epoch {math.ceil(progress.fractional_epochs)}, step {progress.steps}"


def _section(scalars: Mapping[str, float], prefix: str) -> dict[str, float]:
    return {tag.removeprefix(prefix): value for tag, value in scalars.items() if tag.startswith(prefix)}


def listed(metrics: Mapping[str, float]) -> str:
    """Format metrics for the log, with a line for each named validation set."""
    by_set = defaultdict(list)
    for name, value in metrics.items():
        set_name, _, metric = name.rpartition("/")
        by_set[f"\n  {set_name}: " if set_name else ""].append(f"{metric} {value:.3f}")
    return "".join(heading + ", ".join(entries) for heading, entries in by_set.items())
