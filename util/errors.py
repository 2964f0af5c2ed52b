"""The error that stands for a mistake the user can fix."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches

# torch has no exception for it that all of its allocators raise.
_NO_MEMORY = ("can't allocate memory", "not enough memory", "out of memory", "CUBLAS_STATUS_ALLOC_FAILED")


class TimbrelError(Exception):
    """Bad input or a bad set-up. The message names the cause and the fix; commands exit with 2."""


class Interrupted(KeyboardInterrupt):
    """Work has stopped in good order for Ctrl-C or SIGTERM. Commands exit with 128 plus the signal's number."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


def is_out_of_memory(error: Exception) -> bool:
    is_named_so = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
    return is_named_so or any(sign in str(error) for sign in _NO_MEMORY)


def name_choices(wrong: str, choices: Iterable[str], most: int = 40) -> str:
    """A sentence or two that lists the valid names, the nearest to `wrong` first."""
    names = sorted(choices)
    by_lower_case = {name.lower(): name for name in names}
    nearest = get_close_matches(wrong.lower(), by_lower_case, n=1)
    guess = f"Did you mean '{by_lower_case[nearest[0]]}'? " if nearest else ""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return f"{guess}Choose from: {', '.join(names[:most])}{rest}."


def name_few(names: Collection[str]) -> str:
    return ", ".join(sorted(names)[:5]) + (", ..." if len(names) > 5 else "") or "none"
