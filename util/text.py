"""Reading text files as editors and spreadsheets save them, and the names and times that are written in them."""

import codecs
import gzip
import io
import json
import os
import re
import sys
import unicodedata
import zlib
from pathlib import Path
from typing import Any

from util.errors import TimbrelError

TIME = re.compile(r"([0-9]{1,4}:){0,2}[0-9]{0,9}([.,][0-9]*)?([eE][-+]?[0-9]{1,2})?")
_BLOCK = 2**20  # characters
_NO_TEXT = re.compile(r"[\0\udc80-\udcff]")


class NotTextError(TimbrelError):
    """A file is binary, or in an encoding other than UTF-8 and UTF-16."""


def read_text(path: Path, most_lines: int = sys.maxsize, most_bytes: int = sys.maxsize) -> str:
    """Read UTF-8, or UTF-16 that has a byte-order mark. Line ends become newlines.

    The file is read in blocks, so that a huge one of another kind is refused at its beginning.
    """
    blocks, newlines = list[str](), 0
    try:
        with gzip.GzipFile(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            is_utf16 = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            with io.TextIOWrapper(file, "utf-16" if is_utf16 else "utf-8-sig", "surrogateescape") as text:
                while block := text.read(_BLOCK):
                    flaw = _NO_TEXT.search(block)
                    newlines += block.count("\n", 0, flaw.start() if flaw else None)
                    if flaw:
                        raise UnicodeError
                    if newlines > most_lines or max(os.fstat(file.fileno()).st_size, len(blocks) * _BLOCK) > most_bytes:
                        raise TimbrelError(
                            f"{path} has more than {most_lines:,} lines or {most_bytes / 1e6:,.0f} MB.",
                            "Is it the right file? If so, divide it.",
                        )
                    blocks.append(block.replace("\ufeff", ""))  # files that were joined have a mark each
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise TimbrelError(f"Cannot read {path}: it is cut short, or no gzip file.", "Get it again.") from error
    except OSError as error:
        raise TimbrelError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise NotTextError(f"{path}, line {newlines + 1}: this is not UTF-8 text.", "Save it as UTF-8.") from error
    return "".join(blocks)


def lines_of(path: Path, text: str, longest: int) -> list[str]:
    """Split the text of a file into lines, and refuse one of more than `longest` characters."""
    lines = text.split("\n")
    if len(line := max(lines, key=len)) > longest:
        raise TimbrelError(
            f"{path}, line {lines.index(line) + 1}: it has over {longest:,} characters.", "Is it the right file?"
        )
    return lines


def read_json(path: Path, text: str | None = None, line: int = 1) -> Any:
    """Parse a JSON file, or the `text` that begins on this `line` of it."""
    try:
        return json.loads(read_text(path) if text is None else text)
    except (ValueError, RecursionError) as error:
        raise TimbrelError(f"{path}, line {line + getattr(error, 'lineno', 1) - 1}: this is not valid JSON.") from error


def seconds_in(written: str, place: str) -> float:
    """Parse a time such as 75.5, 75,5 or 1:15.5. The error begins with `place`."""
    if TIME.fullmatch(written) and all(re.match(r"[.,]?\d", part) for part in written.split(":")):
        parts = [float(part) for part in written.replace(",", ".").split(":")]
        if all(part < 60 for part in parts[1:]):
            return sum(part * 60**power for power, part in enumerate(reversed(parts)))
    raise TimbrelError(f"{place}: '{written}' is not a time.", "Write seconds, such as 75.5, or 1:15.5.")


def nfc(name: str) -> str:
    """Return a name in Unicode's composed form. macOS spells the accents in file names as separate characters."""
    return unicodedata.normalize("NFC", name)
