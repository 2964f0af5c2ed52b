"""The folder of a report: its layout, its lock, and the names of the systems in it."""

import itertools
import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from model.files.checkpoints import FOLDER_NAME
from util.errors import TimbrelError
from util.files import absolute_path, folder_lock, patiently

SOURCE, TARGET, VOCODER, KNN = REFERENCE_NAMES = ("source", "target", "vocoder", "knn")
_MARKER = ".timbrel-report"
_PER_SYSTEM = ("audio", "spectrograms")
_OWN_NAMES = (*_PER_SYSTEM, "charts", "scores", "runs", "listeners", "metrics.json", "utterances.csv", "report.html")
_TABLES = tuple(f"{name}.{kind}" for name in ("summary", "differences", "listening") for kind in ("csv", "md", "tex"))
_LONGEST_NAME, _MOST_BYTES = 60, 230

PathLike = str | os.PathLike[str]


def flag_path(flag: str, given: PathLike) -> str:
    """Make the path that follows `flag` absolute. An empty one is refused, since it would mean the working folder."""
    if os.fspath(given) == "":
        raise TimbrelError(f"The path after --{flag.replace('_', '-')} is empty. Name one, or leave the flag out.")
    return absolute_path(os.fspath(given))


def as_file_name(wanted: str) -> str:
    safe = re.sub(r'[<>:"/\\|?*\x00-\x1f\ud800-\udfff]', "_", wanted)
    return safe.encode()[:_MOST_BYTES].decode(errors="ignore").strip(". ")


def unique_name(wanted: str, taken: Collection[str], reference: bool = False, detail: str = "") -> str:
    """Return a row's name that is safe as a folder's, and differs from all `taken` even where case is ignored."""
    name = as_file_name(f"{as_file_name(wanted[:_LONGEST_NAME]) or 'voice'} {detail}")
    used = {one.casefold() for one in (*taken, *(() if reference else REFERENCE_NAMES))}
    candidates = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(candidate for candidate in candidates if candidate.casefold() not in used)


def name_of_run(place: Path) -> str:
    """Name a run or checkpoint: exp/vits/exp1 is vits-exp1, and its ckpt/epoch_3.pth is vits-exp1-epoch_3."""
    path = place.resolve()
    if not path.is_dir():
        return f"{name_of_run(path.parent)}-{path.stem}" if path.parent.name == FOLDER_NAME else path.stem
    run = path.parent if path.name == FOLDER_NAME else path
    is_entry = (run.parent.parent / _MARKER).exists()  # an earlier comparison has already named this run
    return run.name if is_entry else "-".join(run.parts[1:][-2:])


class ReportFolder:
    """The paths of a report's files."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.metrics = path / "metrics.json"
        self.utterances = path / "utterances.csv"
        self.page = path / "report.html"
        self.charts = path / "charts"
        self.runs = path / "runs"  # the runs that a comparison trains
        self.listeners = path / "listeners"  # the votes of a listening study

    def audio(self, system: str, pair: int) -> Path:
        return self.path / "audio" / system / f"{pair:03}.wav"

    def spectrogram(self, system: str, pair: int) -> Path:
        return self.path / "spectrograms" / system / f"{pair:03}.jpg"

    def scores(self, system: str) -> Path:
        return self.path / "scores" / f"{system}.json"

    def clear(self, system: str) -> None:
        """Delete a system's files and the report that shows them. The scores go first, so none outlives its audio."""
        tables = [self.path / name for name in _TABLES]
        for path in (self.metrics, self.page, self.utterances, *tables, self.scores(system)):
            patiently(partial(path.unlink, missing_ok=True))
        for kind in _PER_SYSTEM:
            shutil.rmtree(self.path / kind / system, ignore_errors=True)

    def keep_only(self, systems: Collection[str]) -> None:
        for path in list((self.path / "scores").glob("*.json")):
            if path.stem not in systems:
                self.clear(path.stem)

    def check_apart(self, corpora: Iterable[Path | str | None]) -> None:
        """Refuse a report that lies inside one of the `corpora`, or whose audio holds one."""
        own = self.path.resolve()
        for corpus in (Path(place).resolve() for place in corpora if place is not None):
            if own.is_relative_to(corpus):
                raise TimbrelError(f"{self.path} is inside {corpus}, where it would pass for a speaker. Change -o.")
            if any(corpus.is_relative_to(own / kind) for kind in _PER_SYSTEM):
                raise TimbrelError(f"{corpus} is part of the report in {self.path}, and would be replaced. Change -o.")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Create the folder and keep other commands out of it. Files that Timbrel did not write are never replaced."""
        marker = self.path / _MARKER
        # Unlike Path.exists, os.path.exists passes over a folder that cannot be read, which the lock then reports.
        clashes = [one for one in (*_OWN_NAMES, *_TABLES) if os.path.exists(self.path / one)]
        if clashes and not os.path.exists(marker):
            raise TimbrelError(
                f"{self.path} holds {clashes[0]}, which is not from a report.", "Choose another -o.", key="output"
            )
        busy = f"Another command is using {self.path}. Stop it, or choose another -o."
        with folder_lock(self.path / f"{_MARKER}.lock", busy, "Choose another -o."):
            marker.touch()
            yield
