"""Transcripts, which are optional: they keep a sentence that several speakers read inside one split."""

import os
from pathlib import Path, PurePosixPath

from util.audio.reader import AUDIO_SUFFIXES
from util.errors import TimbrelError
from util.log import log
from util.text import read_text, split_cells

TABLE_NAME = "transcripts.tsv"
_BESIDE = (".txt", ".lab")


class Transcripts:
    """From `transcripts.tsv` in the corpus's folder, else from a text file beside the recording."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._table = _read_table(root / TABLE_NAME) if (root / TABLE_NAME).is_file() else {}

    def of(self, recording: Path) -> str | None:
        """The words of the recording at this path inside the corpus."""
        for key in (without_audio_suffix(recording.as_posix()), without_audio_suffix(recording.name)):
            if key in self._table:
                return self._table[key]
        return next(filter(None, (read_words((self._root / recording).with_suffix(end)) for end in _BESIDE)), None)


def read_words(path: Path) -> str | None:
    return " ".join(read_optional(path).split()) or None


def read_optional(path: Path) -> str:
    """Empty for a file that is absent or cannot be read: no transcript is worth stopping for."""
    try:
        return read_text(path) if os.path.isfile(path) else ""
    except TimbrelError as error:
        log.warning(f"Ignoring a transcript. {error}")
        return ""


def without_audio_suffix(name: str) -> str:
    path = PurePosixPath(name.strip().replace("\\", "/"))
    return str(path.with_suffix("") if path.suffix.lower() in AUDIO_SUFFIXES else path)


def _read_table(path: Path) -> dict[str, str]:
    """Rows of file name, tab, text. With a header row, the columns `id` and `text` may stand anywhere."""
    lines = read_text(path).split("\n")
    rows = [(number, split_cells(line)) for number, line in enumerate(lines, 1) if line.strip()]
    name_column, text_column = 0, 1
    for index, (_, cells) in enumerate(rows):
        header = [cell.lower() for cell in cells]
        if "id" in header and "text" in header:
            name_column, text_column, rows = header.index("id"), header.index("text"), rows[index + 1 :]
            break
    if rows and not any(len(cells) > 1 for _, cells in rows):
        raise TimbrelError(f"{path} has no tabs. Write each line as the file's name, a tab, then its words.")
    table: dict[str, str] = {}
    for number, cells in rows:
        if len(cells) <= max(name_column, text_column) or not cells[text_column]:
            log.warning(
                f"{path}, line {number}: ignoring it, as it has no text after a tab. Keep each entry on one line."
            )
        elif table.setdefault(without_audio_suffix(cells[name_column]), cells[text_column]) != cells[text_column]:
            raise TimbrelError(
                f"{path}, line {number}: '{cells[name_column]}' already has another text. "
                "Remove one, or put the speaker's folder before the name, as in anna/001."
            )
    return table
