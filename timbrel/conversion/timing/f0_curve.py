"""An F0 contour that the user has drawn or edited."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from timbrel.conversion.timing.praat import praat_class, read_pitch_tier
from timbrel.conversion.timing.rows import LONGEST_LINE, TimeTable, count_numbers, read_timing_text
from util.audio.pitch import F0_LIMITS
from util.errors import TimbrelError
from util.log import log
from util.text import lines_of, seconds_in

_ROLES = {
    "time": ("times?|(time)?sec(onds)?", "t|timestamp"),
    "f0": ("f0|(f0|pitch|freq|frequency)?hz", "pitch|freq|frequency"),
    "voiced": ("voiced|voicedflag|isvoiced",),
}
_UNVOICED = ("", "nan", "--undefined--", "na", "none", "n/a", "#n/a", "null", "?", "-")
_LONGEST_STEP = 0.25  # seconds between two points of a curve, past which a regular track has a gap
_TRACKER_STEP = 0.06


@dataclass(frozen=True, eq=False)
class F0Curve:
    seconds: np.ndarray
    log_hz: np.ndarray  # NaN where it leaves the pitch as it is

    @classmethod
    def read(cls, path: Path) -> "F0Curve":
        text = read_timing_text(path)
        lines, kind = lines_of(path, text, LONGEST_LINE), praat_class(text)
        if kind == "PitchTier":
            start, end, rows = read_pitch_tier(path, lines)
            if len(rows) == 1:  # as in Praat, it holds throughout
                rows = [(rows[0][0], f"{time:f}", rows[0][2]) for time in (start, end)]
        elif kind:
            raise TimbrelError(f"{path}, line 2: its class is {kind}. Give a PitchTier, as from Down to PitchTier.")
        else:
            rows = list(_table_rows(path, lines))
        if len(rows) < 2:
            raise TimbrelError(f"{path} is no F0 curve. It needs two or more rows, each of a time in seconds and Hz.")
        points: list[tuple[float, float]] = []
        for place, written, hz in rows:
            time = seconds_in(written, place)
            if points and time <= points[-1][0]:
                raise TimbrelError(f"{place}: the times must rise, but {time:g} s follows {points[-1][0]:g} s.")
            points.append((time, _log_hz(hz, place)))
        seconds, log_hz = np.array(points).T
        if not kind and all(row[1].isdecimal() for row in rows) and (len(rows) >= 20 or seconds[-1] >= 1000):
            raise TimbrelError(
                f"{rows[-1][0]}: the times are whole numbers up to {seconds[-1]:.0f}, and may be milliseconds or "
                "frames. Give them in seconds with a decimal mark, as 2.0."
            )
        if np.isnan(log_hz).all():
            raise TimbrelError(f"{path} is no F0 curve: none of its rows has an F0 in Hz.")
        if np.nanmax(log_hz) < math.log(100):
            log.warning(f"Every F0 in {path} is below 100 Hz. If these are MIDI notes, convert them to Hz.")
        return cls(seconds, log_hz)

    def applied(self, hz: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Return the contour `hz` (T,) at `times`, with the curve in its place wherever that has a pitch."""
        wanted = np.interp(times, self.seconds, self.log_hz, math.nan, math.nan)
        steps = np.diff(self.seconds)
        if np.median(steps) < _TRACKER_STEP:  # a tracker's, which may leave out its unvoiced frames
            wanted[steps[(np.searchsorted(self.seconds, times) - 1).clip(0, len(steps) - 1)] > _LONGEST_STEP] = math.nan
        return np.where(np.isnan(wanted), hz, np.exp(wanted))


def _table_rows(path: Path, lines: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """Yield the place, time and F0 of each row. Without a header, the time and the F0 are the first two columns."""
    table = TimeTable(path, lines, _ROLES, 1, _is_typed_row, "time, in seconds, and f0, in Hz")
    if table.header:
        columns, width = table.columns("time", "f0"), len(table.header)
    elif table.has_rows:
        table.check_title()
        columns, width = {"time": 0, "f0": 1}, len(table.rows[0].cells)
    else:
        return
    for row in table.rows:
        # Editors trim the blank before an empty F0, but a comma that is missing was mistyped.
        is_run_together = len(row.cells) == 1 and not table.separator.isspace()
        if table.header or is_run_together or len(row.cells) > max(width, 2):
            table.check_width(row, width, may_be_short=max(columns.values()) < 2 and not is_run_together)
        if not table.header and any(map(_may_be_hz, row.cells[2:])):
            raise TimbrelError(
                f"{table.place(row.line)}: it is not clear which number is the F0. Add a first line that names the "
                "columns, such as time,f0,confidence, and write decimals with a point."
            )
        # Some trackers write their best guess at an F0 even where they hear none.
        is_unvoiced = "voiced" in columns and row.cell(columns["voiced"]).lower() in ("0", "0.0", "false", "no")
        hz = "" if is_unvoiced else row.cell(columns["f0"])
        yield table.place(row.line), row.cell(columns["time"]), hz


def _is_typed_row(line: str) -> bool:
    return len(cells := line.split()) > 1 and count_numbers(cells) > 0


def _may_be_hz(cell: str) -> bool:
    """Tell whether a spare cell may be the F0, as in 0,50,220 for 220 Hz at half a second."""
    found = re.fullmatch(r"(\d+)([.,]\d*)?", cell)
    return bool(found and F0_LIMITS[0] <= float(found[1]) <= F0_LIMITS[1])


def _log_hz(text: str, place: str) -> float:
    try:
        hz = 0.0 if text.lower() in _UNVOICED else float(text.replace(",", "."))
    except ValueError:
        hz = math.inf
    if hz > 0 and not F0_LIMITS[0] <= hz <= F0_LIMITS[1]:
        raise TimbrelError(
            f"{place}: '{text}' is no F0. Write Hz from {F0_LIMITS[0]:g} to {F0_LIMITS[1]:g}, or 0 for none."
        )
    return math.log(hz) if hz > 0 else math.nan
