"""Transcripts as the symbols that the recogniser writes."""

import operator
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache

BLANK = 0
_INNER_APOSTROPHE = re.compile(r"(?<=\w)['\u2019](?=\w)")


def normalised(text: str, kept: str = "") -> str:
    """Return the text in lower case and single-spaced, with only letters, marks, digits and the `kept` characters."""
    parts, table = _INNER_APOSTROPHE.split(unicodedata.normalize("NFC", text.lower())), _table(kept)
    return " ".join("'".join(part.translate(table) for part in parts).split())


class _Replacements(dict[int, str]):
    def __missing__(self, code: int) -> str:
        category = unicodedata.category(chr(code))
        # A joiner or a soft hyphen parts no words.
        self[code] = chr(code) if category[0] in "LMN" else "" if category == "Cf" else " "
        return self[code]


@cache
def _table(kept: str) -> _Replacements:
    return _Replacements({ord(character): character for character in kept if character != "'"})


def gathered(texts: Iterable[str], known: str = "") -> str:
    """Return the `known` characters in their order, followed by the space and the texts' other characters."""
    found = {" "}
    for text in texts:
        found.update(normalised(text))
    return known + "".join(sorted(found - set(known)))


class Alphabet:
    """Maps between text and CTC symbols. Symbol 0 is the blank, and the characters follow it."""

    def __init__(self, characters: str) -> None:
        self.characters, self.size = characters, len(characters) + 1
        self._symbols = {character: symbol for symbol, character in enumerate(characters, 1)}

    def normalised(self, text: str) -> str:
        return normalised(text, self.characters)

    def symbols(self, text: str) -> list[int]:
        return [self._symbols[character] for character in self.normalised(text)]

    def spell(self, symbols: Sequence[int]) -> str:
        return "".join(self.characters[symbol - 1] for symbol in symbols)

    def hypothesis(self, symbols: Sequence[int]) -> str:
        return " ".join(self.spell(symbols).split())

    def objection(self, text: str, frames: int) -> str | None:
        """Say why a transcript cannot be learnt from this many of the encoder's frames, or return None if it can."""
        if not (plain := self.normalised(text)):
            return "it has no letters"
        if unseen := set(plain) - self._symbols.keys():
            return f"the alphabet lacks {' '.join(sorted(unseen))}"
        # A blank has to part the two of a double letter.
        if (needed := len(plain) + sum(map(operator.eq, plain, plain[1:]))) > frames:
            return f"it is too long for its audio, needing {needed} frames of {frames}"
        return None
