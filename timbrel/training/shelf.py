"""Looking after the checkpoints in a run's folder."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from model.checkpoint import BEST_NAME, NUMBERED_NAME, Checkpoint
from util.atomic import PARTIAL_PATTERN
from util.errors import TimbrelError
from util.log import log


@dataclass(frozen=True)
class _Entry:
    steps: int
    score: float | None
    scored_on: str | None
    is_own: bool


class Shelf:
    """It deletes only numbered checkpoints that this run wrote; anything else in the way is moved aside."""

    def __init__(self, folder: Path, run_id: str, keep: int) -> None:
        self.run_id = run_id
        self._folder, self._keep = folder, keep
        self._own: dict[str, _Entry] = {}
        self._others: dict[str, _Entry] = {}
        for path in sorted(folder.iterdir()):
            if path.name == BEST_NAME or NUMBERED_NAME.fullmatch(path.name):
                entry = self._read(path)
                if entry is not None:
                    (self._own if entry.is_own else self._others)[path.name] = entry
                if entry is None or not entry.is_own:
                    log.warning(
                        f"Leaving {path} alone: {'this run did not write it' if entry else 'it is unreadable'}."
                    )

    def latest(self) -> Path | None:
        """The run's own checkpoint that has come furthest; None if there is nothing to go on from."""
        entries = self._own or self._others
        if not entries:
            return None
        path = self._folder / max(entries, key=lambda name: (entries[name].steps, name != BEST_NAME))
        if not self._own:  # someone who put it there hardly wants a fresh start
            raise TimbrelError(
                f"{self._folder} holds only checkpoints that were brought from elsewhere. "
                f"Add -p {path} to resume, or choose another -e to start afresh."
            )
        return path

    def holds(self, path: Path) -> bool:
        return any((self._folder / name).resolve() == path.resolve() for name in self._own)

    def is_best(self, score: float, scored_on: str, higher_is_better: bool) -> bool:
        """A tie goes to the later weights: an error rate on a few sentences soon stops falling."""
        best = self._own.get(BEST_NAME)
        if best is None or best.score is None or best.scored_on != scored_on:
            return True
        return score >= best.score if higher_is_better else score <= best.score

    def begin_at(self, steps: int) -> None:
        """Move the run's checkpoints from after this step out of the way of those to come."""
        for partial in self._folder.glob(PARTIAL_PATTERN):
            partial.unlink()
            log.info(f"Removed {partial}, which an interrupted save left.")
        self._move_aside([name for name, entry in self._own.items() if entry.steps > steps])

    def put(self, checkpoint: Checkpoint) -> None:
        """Save it under the name that it carries. It replaces nothing but a best.pth that it has fairly beaten."""
        name = checkpoint.saved_as
        path = self._folder / name
        try:
            old = self._read(path) if name == BEST_NAME else None
            if path.exists() and not (old and old.is_own and old.scored_on == checkpoint.scored_on):
                self._move_aside([name])
            checkpoint.save(path)
        except (OSError, RuntimeError) as error:  # torch's writer reports a full disk as a RuntimeError
            raise TimbrelError(
                f"Cannot save {path}: {error}. Earlier checkpoints are intact. Free some space, then resume."
            ) from error
        self._own[name] = _Entry(checkpoint.iters, checkpoint.score, checkpoint.scored_on, is_own=True)
        log.info(f"Saved {path}")

    def prune(self) -> None:
        numbered = sorted(self._own.keys() - {BEST_NAME}, key=lambda name: self._own[name].steps)
        for name in numbered[: -self._keep]:
            del self._own[name]
            path = self._folder / name
            if (entry := self._read(path)) and entry.is_own:  # the user may have moved or replaced it since
                try:
                    path.unlink()
                except OSError as error:  # on Windows, while another program has it open
                    log.warning(f"Could not remove {path}: {error.strerror}.")
                else:
                    log.info(f"Removed {path} (keep_checkpoints is {self._keep}).")

    def _move_aside(self, names: Collection[str]) -> None:
        if not names:
            return
        aside = next(path for n in itertools.count(1) if not (path := self._folder / f"superseded_{n}").exists())
        aside.mkdir()
        for name in names:
            (self._folder / name).rename(aside / name)
            self._own.pop(name, None)
        log.info(f"Moved aside to {aside}: {', '.join(names)}.")

    def _read(self, path: Path) -> _Entry | None:
        try:
            checkpoint = Checkpoint.load(path, lazily=True)
        except TimbrelError:
            return None
        is_own = checkpoint.run_id == self.run_id and checkpoint.saved_as == path.name and not path.is_symlink()
        return _Entry(checkpoint.iters, checkpoint.score, checkpoint.scored_on, is_own)
