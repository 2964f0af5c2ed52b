"""Reading who speaks when, from a file in any of the formats that docs/conversion.md lists."""

import re
from collections.abc import Collection, Iterable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from timbrel.conversion.timing.attribution import plain_name
from timbrel.conversion.timing.diarization import is_json, is_rttm, read_json_segments, read_rttm
from timbrel.conversion.timing.praat import praat_class, read_text_grid
from timbrel.conversion.timing.rows import LONGEST_LINE, Timed, read_timing_text, undoubled
from timbrel.conversion.timing.segment_tables import read_table
from timbrel.conversion.timing.subtitles import has_cues, has_events, read_cues, read_events
from util.errors import TimbrelError
from util.text import lines_of, nfc

_FORMATS = "Give Audacity labels that span regions, RTTM, subtitles, a TextGrid, or a CSV of start, end and speaker."
_TELLING_LINES = 1000  # a file's format is detected from this many lines


class Segment(NamedTuple):
    start: float
    end: float
    label: str


def read_segments(path: Path, names: Collection[str] = ()) -> list[Segment]:
    """Read a file whose format is told by its contents. Where a word may or may not be a speaker, `names` are."""
    segments = []
    for place, start, end, label in _read(path, set(map(plain_name, names))):
        if end < start:
            raise TimbrelError(f"{place}: it ends at {end:g} s, before its start at {start:g} s.")
        if end > start:
            segments.append(Segment(start, end, nfc(" ".join(label.split()))))
    if not segments:
        raise TimbrelError(f"{path} holds no stretch of time. {_FORMATS}")
    return segments


def _read(path: Path, names: Collection[str]) -> Iterable[Timed]:
    text = read_timing_text(path)
    if is_json(text):
        return read_json_segments(path, text)
    if re.match(r"\s*<[?!\w]", text):
        raise TimbrelError(f"{path}, line 1: XML is not read. From ELAN, export a Praat TextGrid. {_FORMATS}")
    lines = lines_of(path, text, LONGEST_LINE)
    if kind := praat_class(text):
        if kind != "TextGrid":
            raise TimbrelError(f"{path}, line 2: its class is {kind}. {_FORMATS}")
        return read_text_grid(path, "\n".join(undoubled(lines)), names)
    if not (top := list(islice(filter(str.strip, lines), _TELLING_LINES))):
        return []
    if has_events(top):
        return read_events(path, lines, names)
    if has_cues(top):
        return _one_at_a_time(read_cues(path, lines, names))
    return read_rttm(path, lines) if is_rttm(top) else _one_at_a_time(read_table(path, lines, names))


def _one_at_a_time(segments: list[Timed]) -> list[Timed]:
    """Refuse two speakers with the same times. The rule that the later one speaks does not decide between them."""
    labels: dict[tuple[float, float], str] = {}
    for place, start, end, label in segments:
        if label and end > start and plain_name(other := labels.setdefault((start, end), label)) != plain_name(label):
            raise TimbrelError(f"{place}: both {other} and {label} have these times. Divide them, or keep one.")
    return segments
