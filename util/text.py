"""Text files as editors and spreadsheets save them, and names in one Unicode form."""

import codecs
import io
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from util.errors import TimbrelError

_BLOCK = 2**20  # characters
_NO_TEXT = re.compile(r"[\0\udc80-\udcff]")


def read_text(path: Path) -> str:
    """UTF-8 with or without a byte-order mark, or UTF-16 with one. Line ends become newlines."""
    return "".join(text_blocks(path))


def text_blocks(path: Path) -> Iterator[str]:
    """`read_text` in parts, so that a large file of another kind is refused at its beginning."""
    line = 1
    try:
        with path.open("rb") as file:
            is_utf16 = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            with io.TextIOWrapper(file, "utf-16" if is_utf16 else "utf-8-sig", "surrogateescape") as text:
                while block := text.read(_BLOCK):
                    flaw = _NO_TEXT.search(block)
                    line += block.count("\n", 0, flaw.start() if flaw else None)
                    if flaw:
                        raise UnicodeError
                    yield block
    except OSError as error:
        raise TimbrelError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise NotTextError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from error


class NotTextError(TimbrelError):
    pass


def nfc(name: str) -> str:
    """macOS spells the accents in file names as separate characters, and keyboards do not."""
    return unicodedata.normalize("NFC", name)
