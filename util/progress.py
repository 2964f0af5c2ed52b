"""Progress as a bar on a terminal, and as occasional plain lines when piped."""

import sys
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

from tqdm import tqdm

from util.log import is_quiet, log

T = TypeVar("T")
_SECONDS_BETWEEN_LINES = 20


def shows_bars() -> bool:
    return sys.stdout.isatty() and not is_quiet()


def with_progress(items: Sequence[T], doing: str, unit: str = "file") -> Iterator[T]:
    if shows_bars():
        yield from tqdm(items, doing, file=sys.stdout, leave=False, dynamic_ncols=True, unit=unit)
        return
    last_line = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            log.info(f"{doing}: {done} of {len(items)}")
            last_line = time.monotonic()
        yield item
