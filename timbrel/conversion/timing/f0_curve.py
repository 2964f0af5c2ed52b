"""An F0 contour that the user has drawn or edited."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dataset.layouts.columns import seconds_in
from dataset.layouts.tables import cell_at
from timbrel.conversion.timing.rows import NUMBER, read_lines, read_rows
from util.audio.pitch import F0_LIMITS
from util.errors import TimbrelError
from util.log import log

_CURVE_HEADINGS = {
    "time": ("time", "t", "time_s", "time_sec", "time_seconds", "seconds", "sec", "timestamp"),
    "f0": ("f0", "f0_hz", "hz", "pitch", "pitch_hz", "freq", "frequency", "frequency_hz"),
}
_UNVOICED = ("", "nan", "--undefined--", "na", "none")
_LONGEST_STEP = 0.25  # seconds between two points of a curve, past which a regular track has a gap
_TRACKER_STEP = 0.06


@dataclass(frozen=True, eq=False)
class F0Curve:
    seconds: np.ndarray
    log_hz: np.ndarray  # NaN where it leaves the pitch as it is

    @classmethod
    def read(cls, path: Path) -> "F0Curve":
        lines = read_lines(path)
        if any('"PitchTier"' in line for line in lines[:2]):  # Praat's, in any of its three text forms
            numbers = [
                word for line in lines[2:] for word in line.split() if NUMBER.fullmatch(word) and ":" not in word
            ][3:]
            lines = [f"{time}\t{hz}" for time, hz in zip(numbers[::2], numbers[1::2], strict=False)]
        columns, rows = read_rows(path, lines, _CURVE_HEADINGS, 2)
        if len(rows) < 2 or len(columns) == 1:
            raise TimbrelError(f"{path} is no F0 curve. It needs two or more rows, each of a time in seconds and Hz.")
        points: list[tuple[float, float]] = []
        for place, cells in rows:
            time, text = seconds_in(cell_at(cells, columns.get("time", 0)), place), cell_at(cells, columns.get("f0", 1))
            if points and time <= points[-1][0]:
                raise TimbrelError(f"{place}: the times must rise, but {time:g} s follows {points[-1][0]:g} s.")
            points.append((time, _log_hz(text, place)))
        seconds, log_hz = np.array(points).T
        if np.isnan(log_hz).all():
            raise TimbrelError(f"{path} is no F0 curve: none of its rows has an F0 in Hz.")
        if np.nanmax(log_hz) < math.log(100):
            log.warning(f"Every F0 in {path} is below 100 Hz. If these are MIDI notes, convert them to Hz.")
        return cls(seconds, log_hz)

    def applied(self, hz: np.ndarray, times: np.ndarray) -> np.ndarray:
        """A contour (T,) at `times`, replaced wherever the curve has a pitch."""
        wanted = np.interp(times, self.seconds, self.log_hz, math.nan, math.nan)
        steps = np.diff(self.seconds)
        if np.median(steps) < _TRACKER_STEP:  # a tracker's, which may leave out its unvoiced frames
            wanted[steps[(np.searchsorted(self.seconds, times) - 1).clip(0, len(steps) - 1)] > _LONGEST_STEP] = math.nan
        return np.where(np.isnan(wanted), hz, np.exp(wanted))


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
