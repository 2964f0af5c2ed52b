"""The training loop. It never asks which trainer it has."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing

from dataset.loader import streamed
from timbrel.training.callbacks import Callback
from timbrel.training.data import training_loader, training_sampler
from timbrel.training.distributed.ranks import Ranks
from timbrel.training.faults import had, names_in, naming_recordings
from timbrel.training.plan import Plan
from timbrel.training.position import Position
from timbrel.training.shelf import Shelf
from timbrel.training.state import RunState
from timbrel.training.stepper import StepResult
from timbrel.training.steward import Steward
from timbrel.training.triggers import Trigger
from timbrel.training.validator import Validator
from util.batch import Batch
from util.errors import Interrupted, TimbrelError
from util.log import log
from util.signals import StopRequest
from util.timer import Timer


class Loop:
    """One process's part in a run. All take the same turns; only the first has a shelf and a steward."""

    def __init__(self, plan: Plan, ranks: Ranks, request: StopRequest, shelf: Shelf | None = None) -> None:
        self._plan, self._ranks, self._request, self._shelf = plan, ranks, request, shelf
        self._settings = settings = plan.config.settings
        self._sampler = training_sampler(settings, plan.corpus, ranks.size)
        self._state = RunState(plan, ranks, self._sampler)
        self._scores = self._state.stepper.scores
        self._validator = Validator(plan, ranks, self._state.voice.device)
        self._check = Trigger.parse(settings.valid_freq, "epoch")
        self._steward: Steward | None = None
        self._is_validated = False  # the weights of the moment
        self._faults_in_a_row = 0
        self._signal = 0  # the one that all have agreed to stop for
        self._clock_origin = 0.0

    def run(self, callbacks: Sequence[Callback] = ()) -> None:
        """Raises Interrupted, once the run is saved, if a signal stopped it."""
        self._recall_validation()  # which no process leaves before all have read their checkpoint
        # A run that was stopped in its last validation has a best.pth that is not yet decided.
        owes_validation = self._ranks.first(self._starts_from_newest() and not self._is_validated)
        if (limit := self._limit()) and not owes_validation:
            log.warning(f"Nothing to train: the run has already reached {limit}. Raise that setting to go on.")
            return
        if self._shelf is None:
            self._train()
            return
        self._steward = Steward(self._plan, self._state, self._ranks, self._shelf, callbacks)
        with closing(self._steward):
            try:
                self._steward.announce("start")
                self._train()
                self._steward.announce("end")
                if self._request.has_come():  # or a script would go on to its next run
                    raise Interrupted(self._request.signal_number)
            except Exception:
                if not self._faults_in_a_row and not self._state.stepper.is_updating:
                    self._steward.rescue()
                raise

    def _train(self) -> None:
        state = self._state
        self._clock_origin = time.perf_counter() - state.position.seconds
        if self._scores.due is not None:
            self._validate()
        if not (reason := self._reason_to_stop()):
            features, hardware = state.voice.trainer.features, self._plan.hardware
            loader = training_loader(
                self._settings, self._plan.corpus, self._sampler, state.position, features, hardware, self._ranks
            )
            with streamed(loader) as batches:
                while not reason:
                    self._take_step(batches)
                    reason = self._reason_to_stop()
                if self._steward is not None:
                    self._steward.wind_up()
        if not self._signal and not self._is_validated:
            self._validate()
        if self._agree_on_signal():
            log.info(f"Stopped at step {state.position.steps}.")
            raise Interrupted(self._signal)
        log.info(f"Finished at step {state.position.steps}, after {state.position.seconds / 60:.1f} minutes: {reason}.")

    def _take_step(self, loaded: Iterator[Batch]) -> None:
        state, before = self._state, self._state.position
        timer = Timer(state.voice.device)
        batches = [next(loaded) for _ in range(self._settings.accumulate)]
        with naming_recordings(batches, f"step {before.steps + 1}", self._settings, is_cropped=True):
            result = state.stepper.step([batch.to(state.voice.device) for batch in batches], before, timer)
        self._advance(before, time.perf_counter() - self._clock_origin)  # at once, for a rescue to find it right
        self._advance(before, self._ranks.first(state.position.seconds))
        log.debug(f"Step {state.position.steps}: {result.losses}. {had(names_in(batches))}")
        self._watch_for_divergence(result)
        is_last = bool(self._agree_on_signal() or self._limit())
        if self._steward is not None:
            self._steward.after_step(result, before, is_last)
        if self._scores.due is not None and not self._signal:
            self._validate()

    def _advance(self, before: Position, seconds: float) -> None:
        after = before.after_step(seconds)
        self._state.position = after.with_epoch_length(self._sampler.steps_in(after.epochs))
        self._scores.due = self._validator.criterion.fingerprint if self._check.fires(before, after) else None
        self._is_validated = False

    def _limit(self) -> str | None:
        if self._scores.has_stalled(self._settings.early_stopping):
            return f"early_stopping={self._settings.early_stopping}"
        state = self._state
        is_spent = state.stepper.is_spent(state.position.steps)
        return self._plan.limits.reached(state.position) or ("scheduler.total_steps" if is_spent else None)

    def _reason_to_stop(self) -> str | None:
        if self._agree_on_signal():
            return "a signal came"
        if self._ranks.first(self._steward is not None and self._steward.is_asked_to_stop):
            return "a callback asked to stop"
        return (limit := self._limit()) and f"reached {limit}"

    def _agree_on_signal(self) -> int:
        self._signal = int(max(self._ranks.each(self._request.signal_number)))
        return self._signal

    def _validate(self) -> None:
        """A signal abandons it; it is then still due when the run resumes."""
        state, validator, began = self._state, self._validator, time.perf_counter()
        self._ranks.wait_for_all()  # the first may still be saving
        state.stepper.buffers.take_the_firsts(self._ranks)
        state.voice.trainer.eval()
        with state.stepper.ema.applied():
            figures = validator.figures(state.voice, state.position.steps, self._request.has_come)
            if figures is not None and self._steward is not None:
                self._steward.show_validation(figures, validator.items, self._request.has_come)
            if figures is not None and self._scores.due is not None:
                state.voice.trainer.after_validation(figures)
        state.voice.trainer.train()
        if figures is None:
            self._agree_on_signal()
            return
        self._count_score(self._ranks.first(validator.criterion.score(figures)))
        if self._steward is not None:
            self._steward.after_validation(figures, validator.criterion)
        if self._plan.is_compared:  # its minutes go to steps alone
            self._clock_origin += time.perf_counter() - began

    def _count_score(self, score: float) -> None:
        criterion = self._validator.criterion
        if self._scores.due is not None and math.isfinite(score):
            self._scores.add(criterion.as_error(score), criterion.fingerprint)
        self._scores.due, self._is_validated = None, True

    def _recall_validation(self) -> None:
        """A checkpoint is saved before its step's validation, whose result the run's metrics may hold."""
        plan, criterion, figures = self._plan, self._validator.criterion, None
        if self._shelf is not None and plan.start is not None and self._shelf.holds(plan.start.path):
            figures = plan.folder.validation_at(self._state.position.steps)
        is_same = self._scores.due == criterion.fingerprint
        if self._ranks.first(figures is not None):
            if self._scores.due is not None:
                with self._state.stepper.ema.applied():
                    self._state.voice.trainer.after_validation(self._ranks.gather(figures)[0])
            self._count_score(self._ranks.first(criterion.score(figures or {}) if is_same else math.nan))

    def _starts_from_newest(self) -> bool:
        start = self._plan.start
        return self._shelf is not None and start is not None and start.resumes and self._shelf.is_newest(start.path)

    def _watch_for_divergence(self, result: StepResult) -> None:
        steps = self._state.position.steps
        if not result.skipped:
            self._faults_in_a_row = 0
        elif result.suspects:
            self._faults_in_a_row += 1
            log.warning(f"Skipped step {steps}: a loss or gradient is not finite. {had(result.suspects)}")
        if self._faults_in_a_row >= self._settings.max_skipped_steps:
            # The step before the first bad one may be what spoilt the weights.
            safe = self._shelf and self._shelf.newest_before(steps - self._faults_in_a_row)
            raise TimbrelError(
                f"Training diverged: {self._faults_in_a_row} steps in a row were not finite (max_skipped_steps), and "
                f"no checkpoint was removed meanwhile. {f'Go back with -p {safe},' if safe else 'Try again'} with a "
                "lower optimizer.lr, a clip_norm or no fp16_run."
            )
