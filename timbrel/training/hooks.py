"""What only the main rank does as a run trains: report, save checkpoints, and call the user's callbacks."""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from model.files.checkpoints import BEST_NAME
from timbrel.training.callbacks import Callback, Progress
from timbrel.training.checkpoints.manager import CheckpointManager
from timbrel.training.distributed.ranks import Ranks
from timbrel.training.progress import TrainingProgress, Trigger
from timbrel.training.reporter import Reporter, listed
from timbrel.training.scoring import rescore_best
from timbrel.training.setup.plan import Plan
from timbrel.training.setup.status import StatusFile, position_of
from timbrel.training.state import RunState
from timbrel.training.step import StepResult
from timbrel.training.validation.validator import Validator
from util.log import activity, log

_PREVIEW_SHARE, _LEAST_PREVIEW_SECONDS = 0.2, 30  # of the training time: no preview starts once they have taken more


class MainRankHooks:
    """The loop calls these around its steps and validations. Creating them marks the start in the run's folder."""

    def __init__(
        self,
        plan: Plan,
        state: RunState,
        validator: Validator,
        ranks: Ranks,
        checkpoints: CheckpointManager,
        status: StatusFile,
        callbacks: Sequence[Callback],
    ) -> None:
        self._plan, self._state, self._validator, self._saving = plan, state, validator, ranks.saving
        self._checkpoints, self._status, self._callbacks = checkpoints, status, callbacks
        settings = plan.config.settings
        self._save_trigger = Trigger.parse(settings.save_freq, "epoch")
        self._show_trigger = Trigger.parse(settings.show_freq, "step")
        self._histograms = None if settings.histogram_freq is None else Trigger.parse(settings.histogram_freq, "step")
        self._saved_at, self._is_save_due, self._is_healthy = state.progress.steps, False, False
        self._latest: Path | None = None  # the newest numbered checkpoint since this start
        self._losses: Mapping[str, float] = {}
        self._metrics: Mapping[str, float] = {}
        self._previews, self._resolved = validator.previews, settings.model_dump(mode="json")
        self._preview_seconds = self._validation_began = self._validation_seconds = 0.0
        self.is_asked_to_stop = False

        # A checkpoint from anywhere else continues none of this folder's, however far it has come.
        is_own = plan.start is not None and plan.start.resumes and checkpoints.holds(plan.start.path)
        checkpoints.begin_at(state.progress.steps if is_own else 0)
        if stale := checkpoints.stale_best(validator.criterion.fingerprint):
            rescore_best(plan, checkpoints, stale, validator.criterion)
        facts = {"hardware": plan.hardware.describe(), "best": self._best(), "scores_changed": stale is not None}
        plan.folder.record_start(plan.config, state.progress.steps, {**facts, **plan.versions})
        parameters = sum(weight.numel() for weight in state.voice.trainer.parameters() if weight.requires_grad)
        log.info(
            f"Training {settings.trainer} ({parameters / 1e6:.2f} M parameters) on {plan.hardware.describe()}, "
            f"{state.progress.steps_per_epoch} steps an epoch."
        )
        self._reporter = Reporter(plan.folder, settings, state.progress)
        self._update_status()

    def announce(self, event: str) -> None:
        """Call the callbacks that are on this event."""
        self._call(callback for callback in self._callbacks if callback.on == event)

    def after_step(self, result: StepResult, before: TrainingProgress, is_last: bool) -> None:
        """Do what falls due with this step. A save waits for a step whose loss is finite."""
        after, self._losses, self._is_healthy = self._state.progress, result.losses, not result.suspects
        self._prune()  # only now has the newest checkpoint shown that it can be trained on
        self._is_save_due |= self._save_trigger.fires(before, after)
        self._reporter.record(result, after)
        self._update_status()
        if is_last or self._show_trigger.fires(before, after):
            self._report()
        if self._histograms is not None and self._histograms.fires(before, after):
            self._reporter.write_histograms(self._state.voice.trainer, after)
        if is_last or (self._is_save_due and self._is_healthy):  # first, since validation may crash
            self._save()
        self._call(callback for callback in self._callbacks if callback.fires(before, after))

    def before_validation(self) -> None:
        self._status.update(phase="validating")
        self._validation_began = time.perf_counter()

    def show_validation(self, metrics: Mapping[str, float], should_stop: Callable[[], bool]) -> None:
        """Log the metrics and write the previews. The model must still hold the weights that were validated."""
        progress = self._state.progress
        log.info(f"Validation at step {progress.steps}: {listed(metrics)}")
        for number, write in enumerate(self._previews, 1):
            is_spent = self._preview_seconds > max(_LEAST_PREVIEW_SECONDS, _PREVIEW_SHARE * progress.seconds)
            if is_spent and not (number == 1 and self.is_asked_to_stop):
                log.info("Leaving out previews, which would take too much of the training time.")
                break
            if not should_stop():
                began = time.perf_counter()
                with activity(f"Sampling preview {number} of {len(self._previews)}"):
                    write(self._reporter.writer, f"preview_{number}", self._state.voice, progress.steps)
                self._preview_seconds += time.perf_counter() - began

    def after_validation(self, metrics: Mapping[str, float]) -> None:
        """Save best.pth if the score is the best so far, and record the metrics."""
        self._metrics, criterion = metrics, self._validator.criterion
        score = criterion.score(metrics)
        if math.isfinite(score) and self._checkpoints.is_best(score, criterion.fingerprint, criterion.higher_is_better):
            with self._saving:
                self._checkpoints.put(self._state.checkpoint(BEST_NAME, score, criterion.fingerprint))
            self._reporter.record_best(metrics, self._state.progress)
        self._reporter.record_validation(metrics, self._state.progress)  # last, since it marks the validation as done
        self._validation_seconds = time.perf_counter() - self._validation_began
        self._update_status()
        self.announce("validation")

    def after_last_step(self) -> None:
        self._save()
        if not self._validator.is_current:  # a later line would read as going back on the validation
            self._report()
        self._prune()

    def rescue(self) -> None:
        """Save the steps since the last checkpoint after an error, which no second error may hide."""
        with suppress(Exception):
            self._write_checkpoint()

    def close(self) -> None:
        self._reporter.close()

    def _report(self) -> None:
        if self._reporter.report(self._state.progress):
            self.announce("report")

    def _save(self) -> None:
        if self._write_checkpoint():
            self._reporter.writer.flush()  # or a kill would leave a gap in the curves before the checkpoint
            self.announce("checkpoint")

    def _write_checkpoint(self) -> bool:
        """Write a numbered checkpoint. Returns False if this step has one already, or its weights are not finite."""
        progress = self._state.progress
        if progress.steps == self._saved_at:
            return False
        self._saved_at, self._is_save_due = progress.steps, False
        if not self._state.is_finite():
            self._is_healthy = False
            log.warning(f"Not saving step {progress.steps}: its weights are not finite.")
            return False
        name = f"step_{progress.steps}.pth" if progress.step_in_epoch else f"epoch_{progress.epochs}.pth"
        with self._saving:
            self._latest = self._checkpoints.put(self._state.checkpoint(name))
        return True

    def _prune(self) -> None:
        if self._is_healthy and self._latest is not None:
            self._checkpoints.prune(self._plan.config.settings.keep_checkpoints)

    def _update_status(self) -> None:
        left = self._reporter.seconds_left
        self._status.update(
            phase="training",
            **position_of(self._state.progress, self._plan.limits),
            seconds_left=None if left is None else left + self._validation_seconds,  # a run ends with a validation
            best=self._best(),
        )

    def _best(self) -> dict[str, object] | None:
        best = self._checkpoints.best((criterion := self._validator.criterion).fingerprint)
        return None if best is None else {"metric": criterion.metric, "score": best.score, "step": best.steps}

    def _call(self, callbacks: Iterable[Callback]) -> None:
        position, trainer = self._state.progress, self._state.voice.trainer
        for callback in callbacks:
            progress = Progress(
                step=position.steps,
                epochs=position.epochs,
                minutes=position.seconds / 60,
                losses=dict(self._losses),
                validation=dict(self._metrics),
                scalars=dict(self._reporter.latest),
                settings=self._resolved,
                checkpoint=self._latest,
                folder=self._plan.folder.path,
                trainer=trainer,
                writer=self._reporter.writer,
                stop=self._ask_to_stop,
            )
            try:
                callback.function(progress)
            finally:
                trainer.train()  # the callback may have synthesised in eval mode

    def _ask_to_stop(self) -> None:
        self.is_asked_to_stop = True
