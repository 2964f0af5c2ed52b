"""The training loop. It never asks which trainer it has."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing

from dataset import get_dataloader
from dataset.sampler import BucketSampler
from model.checkpoint import BEST_NAME
from timbrel.training.jury import HIGHER_IS_BETTER, Jury
from timbrel.training.plan import Plan
from timbrel.training.previews import write_previews
from timbrel.training.ranks import Ranks
from timbrel.training.reporter import Reporter
from timbrel.training.state import RunState
from timbrel.training.triggers import Trigger
from timbrel.training.validation import fingerprint, validate, validation_items
from util.batch import Batch
from util.errors import TimbrelError
from util.log import log

# More than float16's loss scaler needs to back off from its first guess.
_MAX_SKIPPED_IN_A_ROW = 25


class Loop:
    """One process's part in a run. All take the same turns; only the first has a reporter and writes."""

    def __init__(self, plan: Plan, ranks: Ranks) -> None:
        self._plan, self._ranks = plan, ranks
        self._settings = settings = plan.config.settings
        lengths = [min(item.frames, settings.crop_frames or item.frames) for item in plan.corpus.items["train"]]
        self._sampler = BucketSampler(lengths, settings.batch_size, ranks.size * settings.accumulate, settings.seed)
        self.state = RunState(plan, ranks, self._sampler.steps_per_epoch)
        self._skipped_in_a_row = 0
        self._jury: Jury | None = None

    def run(self) -> None:
        plan, position = self._plan, self.state.position
        if (limit := plan.limits.reached(position)) and not self._owes_validation():
            log.warning(f"Nothing to train: the run has already reached {limit}. Raise that setting to go on.")
            return
        self._ranks.wait_for_all()  # every process has read its checkpoint before any file moves
        if not self._ranks.writes:
            self._train(None)
            return
        if self._settings.judged_figures:
            self._jury = Jury(self._settings, plan.corpus, self.state.voice.device)
        # A checkpoint from anywhere else continues none of this folder's, however far it has come.
        is_own = plan.start is not None and plan.shelf.holds(plan.start.path)
        plan.shelf.begin_at(position.steps if is_own else 0)
        plan.folder.record_config(plan.config)
        parameters = sum(parameter.numel() for parameter in self.state.voice.trainer.parameters())
        log.info(
            f"Training {self._settings.trainer} ({parameters / 1e6:.2f} M parameters) on {plan.hardware.describe()}, "
            f"{position.steps_per_epoch} steps an epoch."
        )
        with closing(Reporter(plan.folder, self._settings, position)) as reporter:
            self._train(reporter)

    def _owes_validation(self) -> bool:
        """A run that was stopped in its last validation has a best.pth that is not yet decided."""
        plan = self._plan
        if plan.start is None or not plan.shelf.holds(plan.start.path):
            return False
        latest = plan.shelf.latest()
        is_latest = latest is not None and latest.samefile(plan.start.path)
        return is_latest and not plan.folder.ends_with_validation(self.state.position.steps)

    def _train(self, reporter: Reporter | None) -> None:
        settings, state = self._settings, self.state
        if self._plan.limits.reached(state.position):
            self._validate(reporter)
            return
        show = Trigger.parse(settings.show_freq, "step")
        check = Trigger.parse(settings.valid_freq, "epoch")
        save = Trigger.parse(settings.save_freq, "epoch")
        loader = self._batches()
        origin = time.perf_counter() - state.position.seconds
        limit = None
        while limit is None:
            before, step_began = state.position, time.perf_counter()
            batches = [next(loader).to(state.voice.device) for _ in range(settings.accumulate)]
            result = state.stepper.step(batches, before)
            self._watch_for_divergence(result.skipped, batches)
            after = state.position = before.after_step(self._ranks.first(time.perf_counter() - origin))
            limit = self._plan.limits.reached(after)

            if reporter is not None:
                reporter.record(result, after, time.perf_counter() - step_began)
                if limit or show.fires(before, after):
                    reporter.report(after)
                # Before validation, so that nothing that goes wrong there can cost the training done.
                if limit or save.fires(before, after):
                    name = f"step_{after.steps}.pth" if after.step_in_epoch else f"epoch_{after.epochs}.pth"
                    self._plan.shelf.put(state.checkpoint(name))
                    if not result.skipped:  # a diverged run must not push out its good checkpoints
                        self._plan.shelf.prune()
            if limit or check.fires(before, after):
                began = time.perf_counter()
                self._validate(reporter)
                if self._plan.is_compared:
                    origin += time.perf_counter() - began
        log.info(f"Finished at step {after.steps}, after {after.seconds / 60:.1f} minutes: reached {limit}.")

    def _batches(self) -> Iterator[Batch]:
        settings, corpus, position = self._settings, self._plan.corpus, self.state.position
        shares = range(self._ranks.rank, self._sampler.shares, self._ranks.size)
        loader = get_dataloader(
            corpus,
            corpus.items["train"],
            self._sampler.batches(position.epochs, position.step_in_epoch, shares),
            self.state.voice.trainer.features,
            crop_frames=settings.crop_frames,
            num_workers=settings.num_workers,
            pin_memory=self._plan.hardware.kind == "cuda",
        )
        return iter(loader)

    def _validate(self, reporter: Reporter | None) -> None:
        settings, state, corpus = self._settings, self.state, self._plan.corpus
        voice, steps = state.voice, state.position.steps
        voice.trainer.eval()
        items = validation_items(corpus, settings.valid_items)
        with state.stepper.ema.applied():
            figures = validate(voice, corpus, items, settings, self._ranks, steps)
            if reporter is not None:
                if self._jury is not None:
                    figures.update(self._jury.figures(voice))
                reporter.announce_validation(figures, state.position)
                write_previews(reporter.writer, voice, corpus, items, settings.valid_previews, steps)
        voice.trainer.train()
        if reporter is None:
            return
        if math.isfinite(score := figures.get(settings.best_by, math.nan)):  # a late phase has no loss until it starts
            is_judged = settings.best_by in settings.judged_figures
            scored_on = fingerprint([*items, *corpus.sources] if is_judged else items, settings)
            if self._plan.shelf.is_best(score, scored_on, is_judged and settings.best_by in HIGHER_IS_BETTER):
                self._plan.shelf.put(state.checkpoint(BEST_NAME, score, scored_on))
        reporter.record_validation(figures, state.position)  # last, since it marks the validation as done

    def _watch_for_divergence(self, skipped: bool, batches: Sequence[Batch]) -> None:
        self._skipped_in_a_row = self._skipped_in_a_row + 1 if skipped else 0
        if skipped and not self.state.stepper.scaler.is_enabled():  # in float16, overflow is routine
            names = ", ".join(name for batch in batches for name in batch.names)
            log.warning(
                f"Skipped step {self.state.position.steps + 1}: a loss or gradient is not finite. It had {names}."
            )
        if self._skipped_in_a_row >= _MAX_SKIPPED_IN_A_ROW:
            raise TimbrelError(
                f"Training diverged: {self._skipped_in_a_row} steps in a row were not finite, and no checkpoint was "
                f"removed meanwhile. Go back with -p to {BEST_NAME} or to one from before step "
                f"{self.state.position.steps + 1 - self._skipped_in_a_row}, with a lower optimizer.lr or no fp16_run."
            )
