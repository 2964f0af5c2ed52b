"""The validation scores so far, from which early stopping and the plateau schedule follow."""

from collections.abc import Mapping
from typing import Any


class ScoreHistory:
    """Only validations that `valid_freq` brings count, so where a run was ended and resumed changes nothing."""

    def __init__(self, min_improvement: float) -> None:
        self._min_improvement = min_improvement
        self._scores: list[tuple[float, str]] = []
        self.stalls: list[int] = []  # after each validation, how many in a row had brought no improvement
        # A checkpoint is saved before its step's validation. This is that validation's fingerprint until it is done.
        self.due: str | None = None

    def add(self, error: float, scored_on: str) -> None:
        """`error` is the score, turned so that lower is better. Under a new fingerprint the count starts again."""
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
