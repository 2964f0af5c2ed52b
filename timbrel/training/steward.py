"""What the first process alone does as a run trains: report, save, draw, and call the user's callbacks."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from dataset.corpus import Item
from timbrel.training.callbacks import Callback, Callbacks, Progress
from timbrel.training.distributed.ranks import Ranks
from timbrel.training.plan import Plan
from timbrel.training.position import Position
from timbrel.training.previews import write_previews
from timbrel.training.readings import write_readings
from timbrel.training.reporter import Reporter
from timbrel.training.saver import Saver
from timbrel.training.shelf import Shelf
from timbrel.training.state import RunState
from timbrel.training.stepper import StepResult
from timbrel.training.triggers import Trigger
from timbrel.training.validator import Criterion
from util.log import log


class Steward:
    def __init__(self, plan: Plan, state: RunState, ranks: Ranks, shelf: Shelf, callbacks: Sequence[Callback]) -> None:
        self._plan, self._state = plan, state
        self._settings = settings = plan.config.settings
        self._saver = Saver(shelf, state, settings, ranks)
        self._callbacks = Callbacks(callbacks, self._progress)
        self._show = Trigger.parse(settings.show_freq, "step")
        self._histograms = None if settings.histogram_freq is None else Trigger.parse(settings.histogram_freq, "step")
        self._losses: Mapping[str, float] = {}
        self._figures: Mapping[str, float] = {}
        self._validated_at: int | None = None
        self.is_asked_to_stop = False

        # A checkpoint from anywhere else continues none of this folder's, however far it has come.
        is_own = plan.start is not None and plan.start.resumes and shelf.holds(plan.start.path)
        shelf.begin_at(state.position.steps if is_own else 0)
        plan.folder.record_start(plan.config, plan.versions, state.position.steps, plan.hardware.describe())
        parameters = sum(weight.numel() for weight in state.voice.trainer.parameters() if weight.requires_grad)
        log.info(
            f"Training {settings.trainer} ({parameters / 1e6:.2f} M parameters) on {plan.hardware.describe()}, "
            f"{state.position.steps_per_epoch} steps an epoch."
        )
        self._reporter = Reporter(plan.folder, settings, state.position)

    def announce(self, event: str) -> None:
        self._callbacks.on_event(event)

    def after_step(self, result: StepResult, before: Position, is_last: bool) -> None:
        after, self._losses = self._state.position, result.losses
        is_save_due = self._saver.after_step(before, is_healthy=not result.suspects)
        self._reporter.record(result, after)
        if is_last or self._show.fires(before, after):
            self._report()
        if self._histograms is not None and self._histograms.fires(before, after):
            self._reporter.write_histograms(self._state.voice.trainer, after)
        if is_last or is_save_due:  # before validation, so that nothing that goes wrong there costs the training done
            self._save()
        self._callbacks.on_step(before, after)

    def show_validation(
        self, figures: Mapping[str, float], items: Sequence[Item], should_stop: Callable[[], bool]
    ) -> None:
        """The model must hold the weights that were validated."""
        state, count, writer = self._state, self._settings.valid_previews, self._reporter.writer
        self._reporter.announce_validation(figures, state.position)
        if state.voice.trainer.output == "text":
            write_readings(writer, state.voice, self._plan.corpus, items, count, state.position.steps)
        else:
            write_previews(writer, state.voice, self._plan.corpus, items, count, state.position.steps, should_stop)

    def after_validation(self, figures: Mapping[str, float], criterion: Criterion) -> None:
        self._figures, self._validated_at = figures, self._state.position.steps
        self._saver.save_if_best(criterion.score(figures), criterion)
        self._reporter.record_validation(figures, self._state.position)  # last, since it marks the validation as done
        self._callbacks.on_event("validation")

    def wind_up(self) -> None:
        self._save()
        if self._validated_at != self._state.position.steps:  # a later line would read as going back on it
            self._report()
        self._saver.prune()

    def rescue(self) -> None:
        """Save the steps since the last checkpoint after an error, which no second one may hide."""
        with suppress(Exception):
            self._saver.save()

    def close(self) -> None:
        self._reporter.close()

    def _report(self) -> None:
        if self._reporter.report(self._state.position):
            self._callbacks.on_event("report")

    def _save(self) -> None:
        if self._saver.save():
            self._reporter.writer.flush()  # or a kill would leave a gap in the curves before the checkpoint
            self._callbacks.on_event("checkpoint")

    def _progress(self) -> Progress:
        position = self._state.position
        return Progress(
            step=position.steps,
            epochs=position.epochs,
            minutes=position.seconds / 60,
            losses=dict(self._losses),
            validation=dict(self._figures),
            checkpoint=self._saver.latest,
            folder=self._plan.folder.path,
            trainer=self._state.voice.trainer,
            writer=self._reporter.writer,
            stop=self._ask_to_stop,
        )

    def _ask_to_stop(self) -> None:
        self.is_asked_to_stop = True
