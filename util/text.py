"""Text files as editors and spreadsheets save them."""

import codecs
import csv
from pathlib import Path

from util.errors import TimbrelError


def read_text(path: Path) -> str:
    """UTF-8 with or without a byte-order mark, or UTF-16 with one. Line ends become newlines."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise TimbrelError(f"Cannot read {path}: {error.strerror}.") from error
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise TimbrelError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def split_cells(line: str, separator: str = "\t") -> list[str]:
    """Spreadsheets quote their cells; in a typed file a quotation mark is part of the text."""
    try:
        cells = next(csv.reader([line], delimiter=separator, strict=True))
    except csv.Error:
        cells = line.split(separator)
    return [" ".join(cell.split()) for cell in cells]
