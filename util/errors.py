"""Errors that the user can fix, and helpers that word them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from difflib import get_close_matches

# torch has no exception for it that all of its allocators raise.
_NO_MEMORY = ("can't allocate memory", "not enough memory", "out of memory", "CUBLAS_STATUS_ALLOC_FAILED")


@dataclass(frozen=True)
class Problem:
    """What is wrong and how to fix it. Errors carry one, and `log.warning` takes one in place of a string.

    `cause` names no flag or command. `remedy` is worded for the command line and Python. Where it names a flag, a
    setting or a command, `key` is that name, such as "speaker" or "dump_dir", and a front end without them shows its
    own wording for the key, or the cause alone. A remedy without a key holds in every front end.
    """

    cause: str
    remedy: str = ""
    key: str = ""

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}" if self.remedy else self.cause


class TimbrelError(Exception):
    """Bad input or a bad set-up. `str(error)` gives the cause and the remedy, and commands exit with 2."""

    def __init__(self, cause: str, remedy: str = "", key: str = "") -> None:
        self.problem = Problem(cause, remedy, key)
        super().__init__(str(self.problem))

    def prefixed(self, context: str) -> "TimbrelError":
        """Return an error whose cause begins with `context`, and whose remedy is this one's."""
        return TimbrelError(f"{context} {self.problem.cause}", self.problem.remedy, self.problem.key)


class Interrupted(KeyboardInterrupt):
    """Work has stopped cleanly after Ctrl-C or SIGTERM. Commands exit with 128 plus the signal's number."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


def is_out_of_memory(error: Exception) -> bool:
    is_named_so = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
    return is_named_so or any(sign in str(error) for sign in _NO_MEMORY)


def name_choices(wrong: str, choices: Iterable[str], most: int = 40) -> str:
    """Suggest the valid name that is nearest to `wrong`, and list the others."""
    names = sorted(choices)
    by_lower_case = {name.lower(): name for name in names}
    nearest = get_close_matches(wrong.lower(), by_lower_case, n=1)
    guess = f"Did you mean '{by_lower_case[nearest[0]]}'? " if nearest else ""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return f"{guess}Choose from: {', '.join(names[:most])}{rest}."


def name_few(names: Collection[str]) -> str:
    """List the first five names in alphabetical order."""
    return ", ".join(sorted(names)[:5]) + (", ..." if len(names) > 5 else "") or "none"
