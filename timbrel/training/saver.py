"""When a run's checkpoints are saved, and when the old ones may go."""

import math
from pathlib import Path

from model.files.checkpoints import BEST_NAME
from timbrel.training.distributed.ranks import Ranks
from timbrel.training.position import Position
from timbrel.training.settings import RunSettings
from timbrel.training.shelf import Shelf
from timbrel.training.state import RunState
from timbrel.training.triggers import Trigger
from timbrel.training.validator import Criterion
from util.log import log


class Saver:
    def __init__(self, shelf: Shelf, state: RunState, settings: RunSettings, ranks: Ranks) -> None:
        self._shelf, self._state, self._lock = shelf, state, ranks.saving
        self._trigger = Trigger.parse(settings.save_freq, "epoch")
        self._saved_at, self._is_due, self._is_healthy = state.position.steps, False, False
        self.latest: Path | None = None  # since this start

    def after_step(self, before: Position, is_healthy: bool) -> bool:
        """Whether a checkpoint is due. One that falls on a step with a non-finite loss waits for a healthy one."""
        self._is_healthy = is_healthy
        self.prune()  # only now has the newest checkpoint shown that it can be trained on
        self._is_due |= self._trigger.fires(before, self._state.position)
        return self._is_due and is_healthy

    def save(self) -> bool:
        """False if there was nothing new, or nothing sound, to save."""
        position = self._state.position
        if position.steps == self._saved_at:
            return False
        self._saved_at, self._is_due = position.steps, False
        if not self._state.is_finite():
            self._is_healthy = False
            log.warning(f"Not saving step {position.steps}: its weights are not finite.")
            return False
        name = f"step_{position.steps}.pth" if position.step_in_epoch else f"epoch_{position.epochs}.pth"
        with self._lock:
            self.latest = self._shelf.put(self._state.checkpoint(name))
        return True

    def save_if_best(self, score: float, criterion: Criterion) -> None:
        if math.isfinite(score) and self._shelf.is_best(score, criterion.fingerprint, criterion.higher_is_better):
            with self._lock:
                self._shelf.put(self._state.checkpoint(BEST_NAME, score, criterion.fingerprint))

    def prune(self) -> None:
        if self._is_healthy and self.latest is not None:
            self._shelf.prune()
