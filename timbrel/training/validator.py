"""One validation of a run: all of its sets, and the score by which its weights are compared."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch

from model.voice import Voice
from timbrel.training.distributed.ranks import Ranks
from timbrel.training.jury import HIGHER_IS_BETTER, Jury
from timbrel.training.plan import Plan
from timbrel.training.settings import TRAINING_SLICE
from timbrel.training.validation import fingerprint, fixed_choice, validate, validation_items


@dataclass(frozen=True)
class Criterion:
    """What `best_by` names."""

    figure: str
    fingerprint: str
    higher_is_better: bool

    def score(self, figures: Mapping[str, float]) -> float:
        """NaN without one: a late phase has no loss until it starts."""
        return figures.get(self.figure, math.nan)

    def as_error(self, score: float) -> float:
        return -score if self.higher_is_better else score


class Validator:
    def __init__(self, plan: Plan, ranks: Ranks, device: torch.device) -> None:
        settings, corpus = plan.config.settings, plan.corpus
        self._settings, self._corpus, self._ranks = settings, corpus, ranks
        self.items = validation_items(corpus, settings.valid_items)
        self._named = {name: fixed_choice(items, settings.valid_items) for name, items in corpus.valid_sets.items()}
        if settings.valid_train_items:
            self._named[TRAINING_SLICE] = fixed_choice(corpus.items["train"], settings.valid_train_items)
        self._jury = Jury(settings, corpus, device) if settings.judged_figures and ranks.writes else None

        set_name, _, _ = settings.best_by.rpartition("/")
        is_judged = settings.best_by in settings.judged_figures
        scored = [*self.items, *corpus.sources] if is_judged else self._named.get(set_name, self.items)
        higher_is_better = is_judged and settings.best_by in HIGHER_IS_BETTER
        self.criterion = Criterion(settings.best_by, fingerprint(scored, settings), higher_is_better)

    def figures(self, voice: Voice, steps: int, should_stop: Callable[[], bool]) -> dict[str, float] | None:
        """Those of a named set as `NAME/figure`, and judged ones in the first process alone. None if one was stopped.

        The trainer must be in eval mode.
        """
        figures: dict[str, float] = {}
        for prefix, items in {"": self.items, **{f"{name}/": items for name, items in self._named.items()}}.items():
            found = validate(voice, self._corpus, items, self._settings, self._ranks, steps, should_stop)
            if any(self._ranks.each(should_stop())):
                return None
            figures |= {prefix + name: value for name, value in found.items()}
        if self._jury is not None:
            figures |= self._jury.figures(voice, should_stop)
        return None if any(self._ranks.each(should_stop())) else figures
