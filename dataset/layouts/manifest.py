"""Manifests: tables with a row for each recording."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from dataset.recordings import SPLIT_NAMES, Recording, name_with_span, printable
from util.audio.reader import Span
from util.errors import TimbrelError
from util.tables import Table, read_table

MAX_ROWS = 5_000_000
COLUMNS = {
    "path": ("path", "wav_path", "audio_path", "file_path", "audio_filepath", "file", "file_name", "audio", "wav"),
    "speaker": ("speaker", "spk", "speaker_id", "speaker_name", "client_id"),
    "text": ("text", "transcript", "transcription", "sentence", "wrd"),
    "start": ("start",),
    "end": ("end",),
    "split": ("split",),
    "id": ("id",),
}
_FOREIGN_ROOT = re.compile(r"([A-Za-z]:)?/")
_AUDIO_FOLDERS = ("wavs", "clips")  # where LJSpeech and Common Voice keep what their tables name
_TIME = re.compile(r"([0-9]{1,4}:){0,2}[0-9]{0,9}([.,][0-9]*)?([eE][-+]?[0-9]{1,2})?")


def manifest_table(path: Path) -> Table | None:
    return read_table(path, COLUMNS, required=["path"], max_rows=MAX_ROWS)


def read_manifest(path: Path) -> list[Recording]:
    """The audio need not exist."""
    if (table := manifest_table(path)) is None:
        raise TimbrelError(
            f"{path} is neither audio nor a manifest: no line near its top has a column named path. "
            "Begin a manifest with a header such as: path,speaker,text"
        )
    recordings = [_recording(cells, path.parent, f"{path}, line {line}") for line, cells in table]
    if not recordings:
        raise TimbrelError(f"{path} has a header but no rows. Add a row for each recording.")
    return recordings


def _recording(cells: Mapping[str, str], home: Path, place: str) -> Recording:
    for column in ("path", "speaker"):
        if cells.get(column) == "":
            raise TimbrelError(f"{place}: the {column} is empty. Fill it in, or remove the row.")
    if (split := cells.get("split", "").lower()) and split not in SPLIT_NAMES:
        raise TimbrelError(f"{place}: the split is '{cells['split']}'. Write train, valid or test, or leave it empty.")
    path, span = locate(cells["path"], home), read_span(cells.get("start", ""), cells.get("end", ""), place)
    return Recording(
        path,
        name_with_span(name_from(home, path), span),
        cells.get("speaker") or printable(home.resolve().name),
        " ".join(cells.get("text", "").split()) or None,
        span=span,
        split=SPLIT_NAMES.get(split),
        id=cells.get("id") or None,
    )


def locate(written: str, home: Path) -> Path:
    """The file that a list in the folder `home` means, also if the corpus has moved here from another machine."""
    written = os.path.expanduser(written.replace("\\", "/").replace("\0", "?"))
    if _FOREIGN_ROOT.match(written):
        parts = PurePosixPath(written).parts
        # Its folder must match too, unless the file lies beside the list: every speaker may have an 001.wav.
        places = [Path(written), *(home.joinpath(*parts[start:]) for start in range(1, len(parts)))]
    else:
        places = [home / written, Path(written), *(home / folder / written for folder in _AUDIO_FOLDERS)]
    return next(filter(os.path.isfile, places), places[0])


def name_from(home: Path, path: Path) -> str:
    inside, whole = Path(os.path.abspath(home)), Path(os.path.abspath(path))
    return printable((whole.relative_to(inside) if whole.is_relative_to(inside) else path).as_posix())


def read_span(start: str, end: str, place: str) -> Span:
    """Without an end, or with Kaldi's -1, it lasts as long as its file."""
    span = _seconds(start, place) if start else 0.0, math.inf if end in ("", "-1") else _seconds(end, place)
    if span[0] >= span[1]:
        raise TimbrelError(f"{place}: it starts at {start or 0} and ends at {end}. The end must come later.")
    return None if span == (0, math.inf) else span


def _seconds(cell: str, place: str) -> float:
    try:
        if _TIME.fullmatch(cell):
            parts = reversed(cell.replace(",", ".").split(":"))
            return sum(float(part) * 60**power for power, part in enumerate(parts))
    except ValueError:
        pass
    raise TimbrelError(f"{place}: '{cell}' is not a time. Write seconds, such as 75.5, or 1:15.5.")
