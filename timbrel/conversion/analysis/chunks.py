"""Dividing a recording into chunks, since memory grows with the length and attention with its square."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from util.audio.spectrum import Spectrum
from util.audio.vad import quietest

_CHUNK_SECONDS = 15.0
_CONTEXT_SECONDS = 0.5  # converted on both sides of a chunk, and then dropped
_FADE_SECONDS = 0.02
_PERIODIC = 0.7  # a correlation that noise does not reach
_PAUSE_SECONDS = 0.2  # wider than the closure of a stop consonant


@dataclass(frozen=True)
class ChunkBounds:
    """A chunk covers the mel frames `start` to `end`, and `first` to `last` with its context."""

    first: int
    start: int
    end: int
    last: int

    @property
    def frames(self) -> int:
        return self.last - self.first

    @property
    def core(self) -> slice:
        """The chunk without its context, as a slice of its own frames."""
        return slice(self.start - self.first, self.end - self.first)


def cut_into_chunks(power: np.ndarray, spectrum: Spectrum, overlapping: bool = True) -> list[ChunkBounds]:
    """Divide the frames into chunks where their `power` (T,) is lowest. Only `overlapping` ones have context."""
    period, frames = spectrum.clock.period, len(power)
    cuts, longest = [0], round(_CHUNK_SECONDS / period)
    window = np.hanning(2 * round(_PAUSE_SECONDS / 2 / period) + 3)
    while frames - cuts[-1] > longest:
        # Never so near the end that the last chunk would be a scrap.
        earliest, latest = cuts[-1] + longest // 2, min(cuts[-1] + longest, frames - longest // 4)
        cuts.append(earliest + quietest(power[earliest:latest], window))
    context = round(_CONTEXT_SECONDS / period) if overlapping else 0
    return [
        ChunkBounds(max(0, start - context), start, end, min(frames, end + context))
        for start, end in pairwise([*cuts, frames])
    ]


def cross_faded(waves: Iterable[tuple[ChunkBounds, np.ndarray]], spectrum: Spectrum) -> Iterator[np.ndarray]:
    """Cross-fade the samples (frames * hop,) of overlapping chunks into consecutive blocks."""
    hop, half = spectrum.hop_length, round(_FADE_SECONDS * spectrum.sample_rate / 2)
    rise, tail = (np.arange(2 * half, dtype=np.float32) + 0.5) / (2 * half), None
    for bounds, wave in waves:
        start, end = bounds.core.start * hop, bounds.core.stop * hop
        if tail is not None:
            wave = _in_phase(wave, tail, start - half, half)
            yield tail + rise * (wave[start - half : start + half] - tail)
            start += half
        if bounds.last > bounds.end:
            tail, end = wave[end - half : end + half], end - half
        yield wave[start:end]


def _in_phase(wave: np.ndarray, tail: np.ndarray, place: int, reach: int) -> np.ndarray:
    """Shift `wave` by up to `reach` samples, if a held note would otherwise cancel `tail` in the fade at `place`.

    Each chunk shifts from its own true position, so no drift builds up.
    """
    windows = np.lib.stride_tricks.sliding_window_view(wave[place - reach : place + len(tail) + reach], len(tail))
    correlation = windows @ tail / (np.linalg.norm(windows, axis=1) * np.linalg.norm(tail) + 1e-12)
    best = int(correlation.argmax())
    return (
        np.pad(wave, reach)[best : best + len(wave)] if correlation[best] > max(_PERIODIC, correlation[reach]) else wave
    )


def end_to_end(waves: Iterable[tuple[ChunkBounds, np.ndarray]], spectrum: Spectrum) -> Iterator[np.ndarray]:
    """Join chunks whose lengths the decoder has chosen. They cannot overlap, so each fades out at its ends."""
    fade = _FADE_SECONDS * spectrum.sample_rate / 2
    for _, wave in waves:
        rise = np.minimum(np.arange(len(wave), dtype=np.float32) / fade, 1)
        yield wave * rise * rise[::-1]
