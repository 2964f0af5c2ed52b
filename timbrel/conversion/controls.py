"""Parsing the `pitch` and `scale` options."""

import re
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real

from util.errors import TimbrelError

_MOST_SEMITONES = 48
_NOTES = {"c": 0, "d": 2, "e": 4, "f": 5, "g": 7, "a": 9, "b": 11}
_ACCIDENTALS = {"": 0, "#": 1, "\u266f": 1, "sharp": 1, "b": -1, "\u266d": -1, "flat": -1}
_MODES = {"major": (0, 2, 4, 5, 7, 9, 11), "minor": (0, 2, 3, 5, 7, 8, 10)}
_NOTE = r"([a-g])[ -]?(#|\u266f|sharp|b|\u266d|flat|)"


@dataclass(frozen=True)
class Pitch:
    """A change of the F0: it is first moved into the target's range if `to_target`, and then by `semitones`."""

    to_target: bool = True
    semitones: float = 0.0

    @classmethod
    def parse(cls, given: object) -> "Pitch":
        """Read "target", "keep", a number of semitones, or a sum such as "target+2"."""
        text = given.lower().replace(" ", "") if isinstance(given, str) else ""
        named = re.fullmatch(r"(target|keep)([-+].+)?", text)
        with suppress(ValueError):
            given = float(named[2] or 0) if named else float(text) if text else given
        if not isinstance(given, Real) or not abs(float(given)) <= _MOST_SEMITONES:
            raise TimbrelError(
                f"pitch cannot be {given!r}.",
                f"Give target, keep, or up to {_MOST_SEMITONES} semitones, such as -5 or target+2.",
            )
        return cls(named is not None and named[1] == "target", float(given))


@dataclass(frozen=True)
class Scale:
    """The notes that the F0 snaps to, in semitones above C, and the share of the way to them that it goes."""

    notes: tuple[int, ...]
    strength: float

    @classmethod
    def parse(cls, name: str, strength: float) -> "Scale":
        """Read a key such as "F# minor", a list of notes, or "chromatic"."""
        text = name.lower().strip()
        listed = [re.fullmatch(_NOTE, word) for word in re.split(r"[\s,]+", text)]
        if text == "chromatic":
            return cls(tuple(range(12)), strength)
        if key := re.fullmatch(rf"{_NOTE}[ _:-]*(maj|major|m|min|minor|)", text):
            mode = _MODES["minor" if key[3] in ("m", "min", "minor") else "major"]
            return cls(tuple((_note(key) + step) % 12 for step in mode), strength)
        if all(listed):
            return cls(tuple(_note(one) for one in listed if one), strength)
        raise TimbrelError(
            f"scale cannot be {name!r}.", "Give a key such as 'F# minor', notes such as 'C,D,E,G,A', or chromatic."
        )


def _note(match: re.Match[str]) -> int:
    return (_NOTES[match[1]] + _ACCIDENTALS[match[2]]) % 12
