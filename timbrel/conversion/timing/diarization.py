"""Reading what diarisers write: RTTM, and the JSON of Whisper, WhisperX and pyannote."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from timbrel.conversion.timing.rows import NUMBER, Timed, Written, in_seconds, within_limit
from util.errors import TimbrelError
from util.text import read_json, seconds_in

_NONE = re.compile(r"<NA>|N/?A|-", re.I)
_OTHER_TYPES = re.compile(
    r"[;#].*|SPKR-INFO|SEGMENT|NOSCORE|NO_RT_METADATA|LEXEME|NON-LEX|NON-SPEECH|FILLER|EDIT|IP|SU|CB|A/P", re.I
)
_SPEAKER_KEYS = ("speaker", "spk", "spk_id", "speaker_id", "speaker_name", "client_id", "label")


def is_rttm(lines: Sequence[str]) -> bool:
    return any(cells and cells[0].upper() == "SPEAKER" and _times_end(cells) for cells in map(str.split, lines)) or any(
        line.lstrip().startswith("SPEAKER") and "<NA>" in line for line in lines
    )


def read_rttm(path: Path, lines: Sequence[str]) -> Iterator[Timed]:
    """Read RTTM. Fields are counted from the <NA> after the times, since a name may contain a space."""
    recording, had_tail = None, False
    for number, line in within_limit(path, (one for one in enumerate(lines, 1) if one[1].strip())):
        place, cells = f"{path}, line {number}", line.split()
        if _OTHER_TYPES.fullmatch(cells[0]):
            continue
        end = _times_end(cells)
        name = cells[end + 2 :]
        for _ in range(2):  # the confidence and the look-ahead time
            if len(name) > 1 and (_NONE.fullmatch(name[-1]) or re.fullmatch(r"\d*[.,]\d+", name[-1])):
                name.pop()
        has_tail = len(cells) > end + 2 + len(name)
        is_cut = not end or (had_tail and not has_tail)
        if cells[0].upper() != "SPEAKER" or is_cut or any("<N" in word for word in name[1:]):
            raise TimbrelError(f"{place}: write RTTM as SPEAKER file 1 START DURATION <NA> <NA> NAME <NA> <NA>.")
        if len(name) > 1 and name[-1] in ("0", "1") and len(cells) == end + len(name) + 3:
            raise TimbrelError(
                f"{place}: the {name[-1]} after '{name[-2]}' may be part of the name, or its confidence. "
                "Join it to the name with _, or write <NA>."
            )
        if (recording := recording or cells[1 : end - 3]) != cells[1 : end - 3]:
            raise TimbrelError(f"{place}: the file describes several recordings. Keep only the lines of one.")
        had_tail = has_tail
        start, duration = (seconds_in(cell, place) for cell in cells[end - 2 : end])
        yield Timed(place, start, start + duration, "" if name == ["<NA>"] else " ".join(name))


def _times_end(cells: Sequence[str]) -> int:
    """Return the index of the field after the start and the duration, or 0 if there is none."""
    fitting = (
        index
        for index in range(5, len(cells) - 2)
        if _NONE.fullmatch(cells[index]) and all(map(NUMBER.fullmatch, cells[index - 2 : index]))
    )
    return next(fitting, 0)


def is_json(text: str) -> bool:
    return bool(re.match(r'\s*(\[\s*)?\{\s*"', text))


def read_json_segments(path: Path, text: str) -> list[Timed]:
    """Read a list of objects with a start and an end in seconds, alone or under `segments` or `diarization`."""
    found = read_json(path, text)
    segments = found.get("segments", found.get("diarization")) if isinstance(found, dict) else found
    if not isinstance(segments, list):
        raise TimbrelError(f"{path}, line 1: this JSON has no list named segments. Export SRT or RTTM instead.")
    rows: list[Written] = []
    for number, one in enumerate(within_limit(path, segments), 1):
        place = f"{path}, segment {number}"
        if not isinstance(one, dict) or not one.keys() >= {"start", "end"}:
            raise TimbrelError(f"{place}: it needs a start and an end in seconds, and may have a speaker.")
        start, end = (f"{time:f}" if isinstance(time, float) else str(time) for time in (one["start"], one["end"]))
        rows.append((place, start, end, next((str(one[key]) for key in _SPEAKER_KEYS if one.get(key) is not None), "")))
    return in_seconds(rows)
