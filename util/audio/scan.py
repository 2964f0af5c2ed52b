"""Scanning a recording once, in bounded memory, for the stretches to use and for its faults."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from util.audio.core import LEVEL_WINDOW_SECONDS, SILENT_LEVEL, active_power, choose_channel
from util.audio.decoding import UnreadableAudioError
from util.audio.reader import AudioReader, OpenFile, Span, sample_range
from util.audio.vad import MIN_SECONDS, find_segments, has_sound

# Raise this when a scan would come out otherwise: it is part of its key in the cache.
SCAN_VERSION = 2
MAX_HOURS = 24
_WINDOWS_AT_ONCE = 250
_NEAR_PEAK = 0.99
_SLACK_SECONDS = 1.0  # by which a listed end may lie past the file's
_BAND_RANGE = 1e-6  # 60 dB under the strongest band there is only the noise of resampling or rounding


@dataclass(frozen=True)
class Rejection:
    """Why a recording is skipped."""

    kind: str
    reason: str


@dataclass(frozen=True)
class AudioScan:
    """What a scan has measured of a usable recording."""

    rate: int
    channel: int | None  # the one to use; None for the mean of all
    extent: tuple[int, int]  # samples of the file: the first, and the one after the last
    segments: tuple[tuple[int, int], ...]  # the bounds in samples of each stretch that is worth training on
    sound_seconds: float  # without the pauses
    clipped_share: float  # of the samples outside pauses
    bandwidth: float  # Hz
    samples_digest: str  # of the decoded samples, so another container or other tags do not change it
    notices: dict[str, str]  # on how it was decoded, by kind

    @property
    def seconds(self) -> float:
        return (self.extent[1] - self.extent[0]) / self.rate


class AudioScanner:
    def __init__(self) -> None:
        self._file = OpenFile()

    def __call__(self, recording: tuple[Path, Span]) -> AudioScan | Rejection:
        try:
            with self._file.reading(recording[0]) as reader:
                return _scan(reader, recording[1])
        except UnreadableAudioError as error:
            return Rejection(error.kind, error.reason)


def _scan(reader: AudioReader, span: Span) -> AudioScan:
    path, rate = reader.path, reader.rate
    too_long = UnreadableAudioError(path, f"it is longer than {MAX_HOURS} hours; divide it", "too long")
    if (reader.track.stated_seconds or 0) > MAX_HOURS * 3600:
        raise too_long
    first, last = sample_range(span, rate)
    stats = _Statistics(max(1, round(LEVEL_WINDOW_SECONDS * rate)))
    for block in _in_blocks_of(stats.window * _WINDOWS_AT_ONCE, reader.blocks(first, last)):
        if not np.isfinite(block).all():
            raise UnreadableAudioError(path, "some samples are NaN or infinite; export it again", "non-finite")
        stats.add(block)
        if stats.samples > MAX_HOURS * 3600 * rate:
            raise too_long
    if not stats.samples:
        raise UnreadableAudioError(path, f"it ends before {first / rate:g} seconds", "empty")
    if stats.samples < MIN_SECONDS * rate:
        raise UnreadableAudioError(path, f"it is shorter than {MIN_SECONDS} seconds", "too short")

    powers = np.concatenate(stats.powers)
    channel = choose_channel(powers[:, :-1].mean(axis=0), powers[:, -1].mean())
    power = powers[:, -1 if channel is None else channel]
    if active_power(power) <= SILENT_LEVEL**2:
        raise UnreadableAudioError(path, "it is silent", "silent")
    if not (segments := find_segments(power)):
        raise UnreadableAudioError(path, f"it has no sound that lasts {MIN_SECONDS} seconds", "too short")

    def sample(window: int) -> int:
        return first + (stats.samples if window == len(power) else window * stats.window)

    notices = reader.track.notices(span or (0, math.inf))
    if last is not None and first + stats.samples < last - _SLACK_SECONDS * rate:
        notices["early end"] = (
            f"it is listed up to {last / rate:g} s, but ends at {(first + stats.samples) / rate:.2f} s"
        )
    sound_samples = int(has_sound(power).sum()) * stats.window
    return AudioScan(
        rate,
        channel,
        (first, first + stats.samples),
        tuple((sample(start), sample(end)) for start, end in segments),
        sound_samples / rate,
        min(stats.clipped() / sound_samples, 1.0),
        stats.top_band() * rate / stats.window,
        f"{rate}:{stats.digest.hexdigest()[:32]}",
        notices,
    )


class _Statistics:
    def __init__(self, window: int) -> None:
        self.window, self.samples = window, 0
        self.digest = hashlib.sha256()
        self.powers: list[np.ndarray] = []  # each (W, channels + 1), with the mean of the channels last
        self._spectrum = np.zeros(window // 2 + 1)
        self._peaks: list[tuple[float, int]] = []  # of each block, with its number of samples that look cut off

    def add(self, block: np.ndarray) -> None:
        """Count in a block (N, channels), which must be a whole number of windows unless it is the last."""
        self.samples += len(block)
        self.digest.update(block.tobytes())
        size = np.abs(block)
        peak = float(size.max())
        is_cut_off = size[2:] >= _NEAR_PEAK * min(peak, 1)
        if peak < _NEAR_PEAK:  # it may have been turned down after it clipped, which leaves flat tops
            is_cut_off &= (block[2:] == block[1:-1]) & (block[2:] == block[:-2])
        self._peaks.append((min(peak, 1), int(is_cut_off.any(axis=1).sum())))

        whole = block[: len(block) // self.window * self.window].T.astype(np.float64, order="C")
        windows = np.concatenate([whole, whole.mean(axis=0, keepdims=True)]).reshape(len(whole) + 1, -1, self.window)
        windows -= windows.mean(axis=2, keepdims=True)  # an offset is no sound
        self.powers.append(np.square(windows).mean(axis=2).T)
        self._spectrum += np.square(np.abs(np.fft.rfft(windows[:-1] * np.hanning(self.window)))).sum(axis=(0, 1))

    def clipped(self) -> int:
        highest = max(peak for peak, _ in self._peaks)
        return sum(count for peak, count in self._peaks if peak >= _NEAR_PEAK * highest)

    def top_band(self) -> int:
        return int(np.flatnonzero(self._spectrum >= _BAND_RANGE * self._spectrum.max())[-1])


def _in_blocks_of(size: int, blocks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    waiting = None
    for block in blocks:
        waiting = block if waiting is None else np.concatenate([waiting, block])
        while len(waiting) >= size:
            yield waiting[:size]
            waiting = waiting[size:]
    if waiting is not None and len(waiting):
        yield waiting
