"""Scheduling and running validation: what is due, the scores so far, and the criterion that `best_by` names."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from dataset.corpus import Corpus, Item
from model.settings import SAMPLING
from model.voice import Voice
from timbrel.training.config.settings import TOTAL_LOSS, TRAINING_SLICE, RunSettings
from timbrel.training.distributed.ranks import Ranks
from timbrel.training.optim import MovingAverage
from timbrel.training.progress import TrainingProgress, Trigger
from timbrel.training.validation.conversion import FindFrames, ValidationConverter
from timbrel.training.validation.items import fixed_choice, samples_briefly, validation_items
from timbrel.training.validation.losses import validate
from timbrel.training.validation.metrics import HIGHER_IS_BETTER, ValidationMetrics
from timbrel.training.validation.previews import choose_previews
from util.seeds import derive_seed


@dataclass(frozen=True)
class Criterion:
    """The metric that `best_by` names, with a fingerprint of the conditions that it is measured under."""

    metric: str
    fingerprint: str
    higher_is_better: bool

    def score(self, metrics: Mapping[str, float]) -> float:
        """Pick out the metric, or NaN if it is missing, as the loss of a phase is until that phase starts."""
        return metrics.get(self.metric, math.nan)

    def as_error(self, score: float) -> float:
        return -score if self.higher_is_better else score


class Validator:
    """Runs a run's validations. Every process has one, and all call its methods together."""

    def __init__(
        self, settings: RunSettings, corpus: Corpus, ranks: Ranks, device: torch.device, find_frames: FindFrames
    ) -> None:
        self._settings, self._corpus, self._ranks = settings, corpus, ranks
        self.items = validation_items(corpus, settings.valid_items)
        self._named = {name: fixed_choice(items, settings.valid_items) for name, items in corpus.valid_sets.items()}
        if settings.valid_train_items:
            self._named[TRAINING_SLICE] = fixed_choice(corpus.items["train"], settings.valid_train_items)
        converter = ValidationConverter(settings, corpus, find_frames)  # only the main rank converts with it
        self.previews = choose_previews(settings.task, corpus, self.items, settings.valid_previews, converter)
        self._model_metrics = (
            ValidationMetrics(settings, corpus, device, converter) if settings.model_metrics and ranks.writes else None
        )

        set_name, _, _ = settings.best_by.rpartition("/")
        needs_model = settings.best_by in settings.model_metrics
        scored = [*self.items, *corpus.sources] if needs_model else self._named.get(set_name, self.items)
        higher_is_better = needs_model and settings.best_by in HIGHER_IS_BETTER
        self.criterion = Criterion(settings.best_by, fingerprint(scored, settings), higher_is_better)

        self._trigger = Trigger.parse(settings.valid_freq, "epoch")
        self.history = ScoreHistory(settings.min_improvement)
        self.is_current = False  # whether the weights of the moment have been validated

    @property
    def is_due(self) -> bool:
        return self.history.due is not None

    def after_step(self, before: TrainingProgress, after: TrainingProgress) -> None:
        self.history.due = self.criterion.fingerprint if self._trigger.fires(before, after) else None
        self.is_current = False

    def run(
        self,
        voice: Voice,
        ema: MovingAverage,
        steps: int,
        should_stop: Callable[[], bool],
        show: Callable[[Mapping[str, float]], None] | None,
    ) -> dict[str, float] | None:
        """Validate the EMA weights, which the model still holds during `show`.

        If it is stopped, the result is None and the validation stays due.
        """
        voice.trainer.eval()
        with ema.applied():
            metrics = self.metrics(voice, steps, should_stop)
            if metrics is not None and show is not None:
                show(metrics)
            if metrics is not None and self.is_due:
                voice.trainer.after_validation(metrics)
        voice.trainer.train()
        if metrics is not None:
            self._count(self.criterion.score(metrics))
        return metrics

    def recall(self, voice: Voice, ema: MovingAverage, logged: Mapping[str, float] | None) -> None:
        """On resuming, count the validation of the checkpoint's step, whose metrics the main rank has `logged`.

        The checkpoint does not hold it, since it was saved before that validation.
        """
        if samples_briefly(voice):  # the scores of whole items, from elsewhere, are another metric
            self.criterion = replace(self.criterion, fingerprint=f"{self.criterion.fingerprint} brief")
        if not self._ranks.first(logged is not None):
            return
        if self.is_due:
            with ema.applied():
                voice.trainer.after_validation(self._ranks.gather(logged)[0])
        is_same = self.history.due == self.criterion.fingerprint
        self._count(self.criterion.score(logged or {}) if is_same else math.nan)

    def _count(self, score: float) -> None:
        score = self._ranks.first(score)
        if self.is_due and math.isfinite(score):
            self.history.add(self.criterion.as_error(score), self.criterion.fingerprint)
        self.history.due, self.is_current = None, True

    def metrics(self, voice: Voice, steps: int, should_stop: Callable[[], bool]) -> dict[str, float] | None:
        """Compute all metrics of the trainer, which must be in eval mode. The result is None if it is stopped.

        A named set's metrics are called `NAME/metric`. Only the main rank gets those of evaluation models.
        """
        metrics: dict[str, float] = {}
        for prefix, items in {"": self.items, **{f"{name}/": items for name, items in self._named.items()}}.items():
            found = validate(voice, self._corpus, items, self._settings, self._ranks, steps, should_stop)
            if any(self._ranks.each(should_stop())):
                return None
            metrics |= {prefix + name: value for name, value in found.items()}
        if self._model_metrics is not None:
            metrics |= self._model_metrics.metrics(voice, steps, should_stop)
        return None if any(self._ranks.each(should_stop())) else metrics


def fingerprint(items: Sequence[Item], settings: RunSettings) -> str:
    """Digest the conditions of a score. Two scores can be compared only if this is the same."""
    terms = [settings.best_by, settings.decoder_params.get(SAMPLING)]
    if settings.best_by.rpartition("/")[2] == TOTAL_LOSS:
        terms.append(settings.losses)
    if settings.best_by in settings.model_metrics:
        terms += [settings.judges.model_dump(), settings.valid_conversions, settings.vocoder.model_dump()]
        if settings.task.has_targets:
            terms.append(settings.retrieval)
    places = [f"{item.audio_hash}:{item.start}" for item in items]
    return f"{derive_seed(json.dumps(terms, sort_keys=True), *places):x}"


class ScoreHistory:
    """The scores that early stopping and the plateau schedule follow.

    Only scheduled validations count, so it makes no difference where a run was ended and resumed.
    """

    def __init__(self, min_improvement: float) -> None:
        self._min_improvement = min_improvement
        self._scores: list[tuple[float, str]] = []
        self.stalls: list[int] = []  # after each validation, how many in a row had brought no improvement
        # A checkpoint is saved before its step's validation. This is that validation's fingerprint until it is done.
        self.due: str | None = None

    def add(self, error: float, scored_on: str) -> None:
        """Add a score, signed so that lower is better. Under a new fingerprint the count of stalls starts again."""
        self._scores.append((error, scored_on))
        self._count()

    def has_stalled(self, patience: int | None) -> bool:
        return patience is not None and bool(self.stalls) and self.stalls[-1] >= patience

    def state_dict(self) -> dict[str, Any]:
        return {"scores": list(self._scores), "due": self.due}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._scores, self.due = list(state["scores"]), state["due"]
        self._count()

    def _count(self) -> None:
        self.stalls = []
        best, best_on = 0.0, None
        for error, scored_on in self._scores:
            if scored_on != best_on or error < best - self._min_improvement:
                best, best_on = error, scored_on
                self.stalls.append(0)
            else:
                self.stalls.append(self.stalls[-1] + 1)
