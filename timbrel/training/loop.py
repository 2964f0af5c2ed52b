"""The training loop, which is the same for every trainer."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial

from dataset.loader import streamed
from timbrel.training.callbacks import Callback
from timbrel.training.checkpoints.manager import CheckpointManager
from timbrel.training.data.prepare import training_loader, training_sampler
from timbrel.training.distributed.ranks import Ranks
from timbrel.training.hooks import MainRankHooks
from timbrel.training.progress import TrainingProgress
from timbrel.training.setup.plan import Plan
from timbrel.training.setup.retrieval_frames import find_run_frames
from timbrel.training.setup.status import StatusFile
from timbrel.training.state import RunState
from timbrel.training.step import StepResult, describe_batch, names_in, naming_recordings
from timbrel.training.validation.validator import Validator
from util.batch import Batch
from util.devices import Timer
from util.errors import Interrupted, TimbrelError
from util.log import activity, log
from util.process.memory import keep_freed_memory
from util.process.signals import StopRequest


class Loop:
    """One process's part in a run. All take the same steps, and only the main rank has `checkpoints` and hooks."""

    def __init__(
        self, plan: Plan, ranks: Ranks, request: StopRequest, checkpoints: CheckpointManager | None = None
    ) -> None:
        self._plan, self._ranks, self._request, self._checkpoints = plan, ranks, request, checkpoints
        self._settings = settings = plan.config.settings
        self._sampler = training_sampler(settings, plan.corpus, ranks.size)
        self._validator = Validator(
            settings, plan.corpus, ranks, plan.hardware.encoder_device(), partial(find_run_frames, plan)
        )
        self.state = RunState(plan, ranks, self._sampler, self._validator.history)
        self.after_step: Callable[[], object] = lambda: None  # for a caller that has no hooks
        self._hooks: MainRankHooks | None = None
        self._faults_in_a_row = 0
        self._signal = 0  # the signal for which all processes have agreed to stop, or 0
        self._clock_origin = 0.0

    def run(self, status: StatusFile | None = None, callbacks: Sequence[Callback] = ()) -> str:
        """Train, and return why the run has ended. After a signal, it saves and raises Interrupted."""
        # No process leaves this call before all have read their checkpoint.
        self._validator.recall(self.state.voice, self.state.stepper.ema, self._logged_validation())
        # A run that was stopped in its last validation has a best.pth that is not yet decided.
        owes_validation = self._ranks.first(self._starts_from_newest() and not self._validator.is_current)
        if (limit := self._limit()) and not owes_validation:
            log.warning(f"Nothing to train: the run has already reached {limit}. Raise that setting to go on.")
            return f"reached {limit}"
        if self._checkpoints is None or status is None:
            return self._train()
        self._hooks = MainRankHooks(
            self._plan, self.state, self._validator, self._ranks, self._checkpoints, status, callbacks
        )
        with closing(self._hooks), activity(lambda: f"Training: step {self.state.progress.steps + 1}"):
            try:
                self._hooks.announce("start")
                reason = self._train()
                self._hooks.announce("end")
                if self._request.has_come():  # or a script would go on to its next run
                    raise Interrupted(self._request.signal_number)
            except Exception:
                if not self._faults_in_a_row and not self.state.stepper.is_updating:
                    self._hooks.rescue()
                raise
        return reason

    def _train(self) -> str:
        state = self.state
        keep_freed_memory()
        self._clock_origin = time.perf_counter() - state.progress.seconds
        if self._validator.is_due:
            self._validate()
        if not (reason := self._reason_to_stop()):
            features, hardware = state.voice.trainer.features, self._plan.hardware
            loader = training_loader(
                self._settings, self._plan.corpus, self._sampler, state.progress, features, hardware, self._ranks
            )
            with streamed(loader) as batches:
                while not reason:
                    self._take_step(batches)
                    reason = self._reason_to_stop()
                if self._hooks is not None:
                    self._hooks.after_last_step()
        if not self._signal and not self._validator.is_current:
            self._validate()
        if self._agree_on_signal():
            log.info(f"Stopped at step {state.progress.steps}.")
            raise Interrupted(self._signal)
        log.info(f"Finished at step {state.progress.steps}, after {state.progress.seconds / 60:.1f} minutes: {reason}.")
        return reason

    def _take_step(self, loaded: Iterator[Batch]) -> None:
        state, before = self.state, self.state.progress
        timer = Timer(state.voice.device)
        batches = [next(loaded) for _ in range(self._settings.accumulate)]
        with naming_recordings(batches, f"step {before.steps + 1}", self._settings, is_cropped=True):
            on_device = [batch.to(state.voice.device) for batch in batches]
            result = state.stepper.step(
                on_device, before, timer, self._validator.history.stalls, self._clock_and_signal
            )
        seconds, signals = result.status
        self._advance(before, seconds[0])
        self._signal = int(max(signals))
        log.debug(f"Step {state.progress.steps}: {result.losses}. {describe_batch(names_in(batches))}")
        self._watch_for_divergence(result)
        is_last = bool(self._signal or self._limit())
        if self._hooks is not None:
            self._hooks.after_step(result, before, is_last)
        self.after_step()
        if self._validator.is_due and not self._signal:
            self._validate()

    def _clock_and_signal(self) -> tuple[float, int]:
        return time.perf_counter() - self._clock_origin, self._request.signal_number

    def _advance(self, before: TrainingProgress, seconds: float) -> None:
        after = before.after_step(seconds)
        self.state.progress = after.with_epoch_length(self._sampler.steps_in(after.epochs))
        self._validator.after_step(before, after)

    def _limit(self) -> str | None:
        """Return the limit that the run has reached, if any."""
        if self._validator.history.has_stalled(self._settings.early_stopping):
            return f"early_stopping={self._settings.early_stopping}"
        state = self.state
        is_spent = state.stepper.is_spent(state.progress.steps)
        return self._plan.limits.reached(state.progress) or ("scheduler.total_steps" if is_spent else None)

    def _reason_to_stop(self) -> str | None:
        """Agree with the other processes on whether to stop, and why."""
        signals, callbacks = self._ranks.sums(
            self._ranks.by_rank(self._request.signal_number),
            {"stop": self._hooks is not None and self._hooks.is_asked_to_stop},
        )
        self._signal = int(max(signals.values()))
        if self._signal:
            return "a signal came"
        if callbacks["stop"]:
            return "a callback asked to stop"
        return (limit := self._limit()) and f"reached {limit}"

    def _agree_on_signal(self) -> int:
        self._signal = int(max(self._ranks.each(self._request.signal_number)))
        return self._signal

    def _validate(self) -> None:
        """Run a validation. A signal abandons it, and it is then still due when the run resumes."""
        state, hooks, began = self.state, self._hooks, time.perf_counter()
        if hooks is not None:
            hooks.before_validation()
        self._ranks.wait_for_all()  # the main rank may still be saving
        state.stepper.buffers.broadcast_from_main(self._ranks)
        has_come = self._request.has_come
        show = None if hooks is None else partial(hooks.show_validation, should_stop=has_come)
        with activity(f"Validating step {state.progress.steps}"):
            metrics = self._validator.run(state.voice, state.stepper.ema, state.progress.steps, has_come, show)
        if metrics is None:
            self._agree_on_signal()
            return
        if hooks is not None:
            hooks.after_validation(metrics)
        if self._plan.is_compared:  # a comparison's budget does not count validation
            self._clock_origin += time.perf_counter() - began

    def _logged_validation(self) -> dict[str, float] | None:
        """Return the metrics of the resumed step, if this run has already validated it."""
        plan = self._plan
        is_own = self._checkpoints is not None and plan.start is not None and self._checkpoints.holds(plan.start.path)
        return plan.folder.validation_at(self.state.progress.steps) if is_own else None

    def _starts_from_newest(self) -> bool:
        start = self._plan.start
        return (
            self._checkpoints is not None
            and start is not None
            and start.resumes
            and self._checkpoints.is_newest(start.path)
        )

    def _watch_for_divergence(self, result: StepResult) -> None:
        steps = self.state.progress.steps
        if not result.skipped:
            self._faults_in_a_row = 0
        elif result.suspects:
            self._faults_in_a_row += 1
            log.warning(f"Skipped step {steps}: a loss or gradient is not finite. {describe_batch(result.suspects)}")
        if self._faults_in_a_row >= self._settings.max_skipped_steps:
            # The step before the first bad one may be what spoilt the weights.
            safe = self._checkpoints and self._checkpoints.newest_before(steps - self._faults_in_a_row)
            raise TimbrelError(
                f"Training diverged: {self._faults_in_a_row} steps in a row were not finite (max_skipped_steps), and "
                "no checkpoint was removed meanwhile.",
                f"{f'Go back with -p {safe},' if safe else 'Try again'} with a lower optimizer.lr, a clip_norm or no "
                "fp16_run.",
                key="optimizer.lr",
            )
