"""The logger, its handlers, and progress bars."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Literal, TypeVar

from tqdm import tqdm

Verbosity = Literal["quiet", "normal", "debug"]

log = logging.getLogger("timbrel")

T = TypeVar("T")
MOST_SILENT_SECONDS = 8.0


log.setLevel(logging.INFO)
_verbosities: list[Verbosity] = ["normal"]
_activities: dict[object, Callable[[], str | None]] = {}  # the innermost is last
_estimates: dict[str, Callable[[], float | None]] = {}  # of the seconds left in each loop of `with_progress`
_last_output = {"terminal": 0.0, "log": 0.0}  # by time.monotonic


class _TerminalHandler(logging.Handler):
    """Prints each line above any progress bar, and flushes it so that a pipe gets it at once."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        try:
            tqdm.write(prefix + record.getMessage(), file=sys.stdout)
            sys.stdout.flush()
        except (OSError, UnicodeError):  # a closed pipe must not end a run
            self.handleError(record)


class _FileHandler(logging.FileHandler):
    """A file handler that ignores a full disk, which the next real write reports once and clearly."""

    def handleError(self, record: logging.LogRecord) -> None:
        if not isinstance(sys.exception(), OSError):
            super().handleError(record)

    def close(self) -> None:
        with suppress(OSError):
            super().close()


def is_quiet() -> bool:
    return _verbosities[-1] == "quiet"


def _is_for_terminal(record: logging.LogRecord) -> bool:
    is_wanted = record.levelno >= logging.WARNING or not is_quiet() or getattr(record, "always", False)
    return is_wanted and not getattr(record, "file_only", False)


@contextmanager
def verbosity(wanted: Verbosity) -> Iterator[None]:
    """Set what the terminal shows. `quiet` leaves warnings and `extra={"always": True}`; a log file gets all."""
    _verbosities.append(wanted)
    try:
        with _at_level(logging.DEBUG if wanted == "debug" else log.level):
            yield
    finally:
        _verbosities.pop()


def silenced() -> AbstractContextManager[None]:
    return _at_level(logging.CRITICAL)


@contextmanager
def _at_level(level: int) -> Iterator[None]:
    before = log.level
    log.setLevel(level)
    try:
        yield
    finally:
        log.setLevel(before)


@contextmanager
def log_to_terminal() -> Iterator[None]:
    """Print log lines, except those logged with `extra={"file_only": True}`. Safe to nest."""
    if any(isinstance(handler, _TerminalHandler) for handler in log.handlers):
        yield
        return
    handler = _TerminalHandler()
    handler.addFilter(_is_for_terminal)
    with _attached(handler), _reporting_activity():
        yield


@contextmanager
def activity(doing: str | Callable[[], str] | None) -> Iterator[None]:
    """Name what the block does, to be printed if it is silent for long. Give None if another process prints."""
    _activities[key := object()] = doing if callable(doing) else lambda: doing
    try:
        yield
    finally:
        del _activities[key]


def current_activity() -> str | None:
    """Return what the innermost `activity` is doing, if there is one."""
    return next((doing() for doing in list(_activities.values())[-1:]), None)


def note_bar_drawn() -> None:
    _last_output["terminal"] = time.monotonic()


def _note_line(record: logging.LogRecord) -> bool:
    _last_output["log"] = time.monotonic()
    if not getattr(record, "file_only", False):
        _last_output["terminal"] = _last_output["log"]
    return True


log.addFilter(_note_line)


@contextmanager
def _reporting_activity() -> Iterator[None]:
    """Log the current activity from a thread whenever the block has been silent for `MOST_SILENT_SECONDS`."""
    has_ended = threading.Event()
    _last_output.update(dict.fromkeys(_last_output, time.monotonic()))

    def watch() -> None:
        while not has_ended.wait(MOST_SILENT_SECONDS / 16):
            silent = [place for place, last in _last_output.items() if time.monotonic() - last > MOST_SILENT_SECONDS]
            if silent and (doing := current_activity() if _activities else "Still working"):
                log.info(f"{doing} ...", extra={"file_only": "terminal" not in silent})

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        has_ended.set()
        thread.join()


@contextmanager
def log_kept() -> Iterator[list[logging.LogRecord]]:
    """Collect the block's log records, for a log file that cannot be opened yet."""
    handler = BufferingHandler(capacity=sys.maxsize)
    log.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        log.removeHandler(handler)  # closing it would drop them


@contextmanager
def log_to_file(path: Path, earlier: Iterable[logging.LogRecord] = ()) -> Iterator[None]:
    handler = _FileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    with _attached(handler):
        for record in earlier:
            handler.handle(record)
        yield


@contextmanager
def _attached(handler: logging.Handler) -> Iterator[None]:
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        handler.close()


def shows_bars() -> bool:
    return sys.stdout.isatty() and not is_quiet()


def with_progress(items: Sequence[T], doing: str, unit: str = "file") -> Generator[T, None, None]:
    """Yield the items, with a progress bar on a terminal and a count in the current activity."""
    done, shows_bar, first_end = 0, shows_bars(), 0.0  # the first item may have had to load a model
    _estimates[doing] = lambda: (time.monotonic() - first_end) / (done - 1) * (len(items) - done) if done > 2 else None
    with activity(lambda: f"{doing}: {done} of {len(items)}"):
        try:
            for item in (
                tqdm(items, doing, file=sys.stdout, leave=False, dynamic_ncols=True, unit=unit) if shows_bar else items
            ):
                yield item
                done, first_end = done + 1, first_end or time.monotonic()
                if shows_bar:
                    note_bar_drawn()
        finally:
            _estimates.pop(doing, None)


def seconds_left_in(doing: str) -> float | None:
    """Estimate how long the loop of `with_progress` with this name will go on. The result is None if it is unknown."""
    return estimate() if (estimate := _estimates.get(doing)) else None
