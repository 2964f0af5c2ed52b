"""The error that stands for a mistake the user can mend."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches


class TimbrelError(Exception):
    """Bad input or a bad set-up. The message names the cause and the fix; commands exit with 2."""


class Interrupted(KeyboardInterrupt):
    """Work has stopped in good order for Ctrl-C or SIGTERM. Commands exit with 128 plus the signal's number."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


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
