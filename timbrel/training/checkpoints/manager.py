"""The checkpoints in a run's folder. Any other file that is in the way is moved aside, and never deleted."""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from model.files.checkpoints import AVERAGE_NAME, BEST_NAME, NUMBERED_NAME, Checkpoint, check_whole, refuse_easyvcs
from util.errors import TimbrelError, name_few
from util.files import PARTIAL_PATTERN, patiently
from util.log import log


@dataclass(frozen=True)
class Entry:
    """What the manager remembers of a checkpoint file."""

    steps: int
    score: float | None
    scored_on: str | None
    is_own: bool


class CheckpointManager:
    """Saves, finds and prunes a run's checkpoints. It deletes only numbered ones that the run wrote."""

    def __init__(self, folder: Path, run_id: str) -> None:
        self._folder, self.run_id = folder, run_id
        self._own: dict[str, Entry] = {}
        self._others: dict[str, Entry] = {}
        self._damaged: list[str] = []
        self.has_grown = False  # whether it has saved a checkpoint that the run could resume from
        for path in sorted(folder.iterdir()):
            if path.name in (BEST_NAME, AVERAGE_NAME) or NUMBERED_NAME.fullmatch(path.name):
                if (entry := self._read(path)) is None:
                    self._mark_damaged(path.name)
                elif entry.is_own:
                    self._own[path.name] = entry
                else:
                    self._others[path.name] = entry
                    log.warning(f"Leaving {path} alone: this run did not write it.")

    def latest(self) -> Path | None:
        """Return the run's own undamaged checkpoint that has come furthest, verifying files until one passes."""
        for name in reversed(_by_progress(self._own)):
            try:
                check_whole(self._folder / name)
            except TimbrelError:
                self._mark_damaged(name)
            else:
                return self._folder / name
        return None

    def check_none_foreign(self, afresh: str) -> None:
        """Refuse an unasked fresh start beside checkpoints of other runs. `afresh` says how to ask for one."""
        if brought := _by_progress(self._others):
            raise TimbrelError(
                f"{self._folder} holds only checkpoints that were brought from elsewhere.",
                f"Add -p {self._folder / brought[-1]} to resume. For a fresh start, {afresh}.",
                key="reset",
            )

    def check_none_damaged(self, afresh: str) -> None:
        """Refuse an unasked fresh start where the run's checkpoints are there, but cannot be read."""
        refuse_easyvcs(self._folder / name for name in self._damaged)
        if self._damaged:
            raise TimbrelError(
                f"No checkpoint in {self._folder} can be read: {name_few(self._damaged)}. Restore one from a copy.",
                f"For a fresh start, {afresh}.",
                key="reset",
            )

    def numbered(self) -> list[Path]:
        """Return the run's own numbered checkpoints, oldest first."""
        return [self._folder / name for name in _by_progress(self._own) if name != BEST_NAME]

    def newest_before(self, steps: int) -> Path | None:
        earlier = [name for name in _by_progress(self._own) if self._own[name].steps < steps]
        return self._folder / earlier[-1] if earlier else None

    def is_newest(self, path: Path) -> bool:
        return any((self._folder / name).resolve() == path.resolve() for name in _by_progress(self._own)[-1:])

    def holds(self, path: Path) -> bool:
        return any((self._folder / name).resolve() == path.resolve() for name in self._own)

    def best(self, scored_on: str) -> Entry | None:
        """Return the run's best.pth, if its score has this fingerprint."""
        best = self._own.get(BEST_NAME)
        return best if best is not None and best.scored_on == scored_on else None

    def stale_best(self, scored_on: str) -> Path | None:
        """Return the path of the run's best.pth, if its score has another fingerprint."""
        return self._folder / BEST_NAME if BEST_NAME in self._own and not self.best(scored_on) else None

    def is_best(self, score: float, scored_on: str, higher_is_better: bool) -> bool:
        """Whether a score beats best.pth's. A tie does, since an error rate on a few sentences soon stops falling."""
        if (best := self.best(scored_on)) is None or best.score is None:
            return True
        return score >= best.score if higher_is_better else score <= best.score

    def begin_at(self, steps: int) -> None:
        """Move the run's checkpoints from after this step out of the way of those to come."""
        for partial in self._folder.glob(PARTIAL_PATTERN):
            patiently(partial.unlink)
            log.info(f"Removed {partial}, which an interrupted save left.")
        self._move_aside([name for name, entry in self._own.items() if entry.steps > steps])

    def put(self, checkpoint: Checkpoint) -> Path:
        """Save a checkpoint under its `saved_as`. It overwrites only an average, or a best.pth that it has beaten."""
        name = checkpoint.saved_as
        path = self._folder / name
        try:
            old = self._read(path) if name in (BEST_NAME, AVERAGE_NAME) else None
            if path.exists() and not (old and old.is_own and old.scored_on == checkpoint.scored_on):
                self._move_aside([name])
            checkpoint.save(path)
        except (OSError, RuntimeError) as error:  # torch's writer reports a full disk as a RuntimeError
            cause = error.__context__ if isinstance(error.__context__, OSError) else error
            raise TimbrelError(
                f"Cannot save {path}: {getattr(cause, 'strerror', None) or cause}. Earlier checkpoints are intact.",
                "Free some space, then resume.",
            ) from error
        self._own[name] = Entry(checkpoint.iters, checkpoint.score, checkpoint.scored_on, is_own=True)
        self.has_grown |= name != AVERAGE_NAME
        log.info(f"Saved {path}")
        return path

    def prune(self, keep: int) -> None:
        """Delete the oldest numbered checkpoints beyond the last `keep`."""
        for path in self.numbered()[:-keep]:
            del self._own[path.name]
            if (entry := self._read(path)) and entry.is_own:  # the user may have moved or replaced it since
                try:
                    patiently(path.unlink)
                except OSError as error:  # on Windows, while another program has it open
                    log.warning(f"Could not remove {path}: {error.strerror}.")
                else:
                    log.info(f"Removed {path} (keep_checkpoints is {keep}).")

    def _mark_damaged(self, name: str) -> None:
        self._own.pop(name, None)
        self._damaged.append(name)
        log.warning(f"Leaving {self._folder / name} alone: it is damaged, or from a newer Timbrel or another toolkit.")

    def _move_aside(self, names: Collection[str]) -> None:
        if not names:
            return
        aside = next(path for n in itertools.count(1) if not (path := self._folder / f"superseded_{n}").exists())
        aside.mkdir()
        for name in names:
            patiently((self._folder / name).rename, aside / name)
            self._own.pop(name, None)
        log.info(f"Moved aside to {aside}: {', '.join(names)}.")

    def _read(self, path: Path) -> Entry | None:
        try:
            checkpoint = Checkpoint.load(path, lazily=True)
        except TimbrelError:
            return None
        is_own = checkpoint.run_id == self.run_id and checkpoint.saved_as == path.name and not path.is_symlink()
        return Entry(checkpoint.iters, checkpoint.score, checkpoint.scored_on, is_own)


def _by_progress(entries: Mapping[str, Entry]) -> list[str]:
    """Name the checkpoints that a run can resume from, with the furthest last."""
    return sorted(entries.keys() - {AVERAGE_NAME}, key=lambda name: (entries[name].steps, name != BEST_NAME))
