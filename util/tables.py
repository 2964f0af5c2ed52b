"""Writing tables for spreadsheets."""

import csv
import io
from collections.abc import Iterable, Sequence


def as_text(cell: str | None) -> str:
    """An apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell and cell.lstrip().startswith(("=", "+", "-", "@")) else cell or ""


def csv_bytes(rows: Iterable[Sequence[object]]) -> bytes:
    """With the byte-order mark by which Excel knows UTF-8."""
    table = io.StringIO()
    csv.writer(table).writerows([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return table.getvalue().encode("utf-8-sig", "backslashreplace")
