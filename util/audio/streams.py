"""Steps on mono audio that comes as blocks (N,) of any sizes. Each holds back only what it must."""

from collections.abc import Iterable, Iterator

import numpy as np
import soxr
from scipy.ndimage import minimum_filter1d, uniform_filter1d

_LIMITER_SECONDS = 0.01  # on both sides of a peak: a pitch period, so that the gain does not ripple within one


def resampled(blocks: Iterable[np.ndarray], rate: int, new_rate: int) -> Iterator[np.ndarray]:
    if rate == new_rate:
        yield from blocks
        return
    stream = soxr.ResampleStream(rate, new_rate, 1)
    for block in blocks:
        yield stream.resample_chunk(np.ascontiguousarray(block, np.float32))
    yield stream.resample_chunk(np.zeros(0, np.float32), last=True)


def with_length(blocks: Iterable[np.ndarray], length: int) -> Iterator[np.ndarray]:
    """Cut, or padded with silence."""
    for block in blocks:
        yield block[:length]
        length -= min(length, len(block))
    yield np.zeros(length, np.float32)


def limited(blocks: Iterable[np.ndarray], rate: int, peak: float) -> Iterator[np.ndarray]:
    """Turned down smoothly around whatever exceeds `peak`, and untouched elsewhere."""
    reach = round(_LIMITER_SECONDS * rate)
    held, done = np.zeros(0, np.float32), 0  # the first `done` of `held` have been given already
    for block in blocks:
        held = np.concatenate([held, block])
        if (ready := len(held) - 2 * reach) > done:
            yield _limit(held, reach, peak)[done:ready]
            done = min(ready, 2 * reach)
            held = held[ready - done :]
    yield _limit(held, reach, peak)[done:]


def _limit(wave: np.ndarray, reach: int, peak: float) -> np.ndarray:
    size = np.abs(wave)
    if size.max(initial=0) <= peak:
        return wave
    allowed = minimum_filter1d(peak / np.maximum(size, peak, dtype=np.float64), 2 * reach + 1)
    return (wave * uniform_filter1d(allowed, 2 * reach + 1)).astype(np.float32)


def stretches(blocks: Iterable[np.ndarray], spans: Iterable[tuple[int, int]]) -> Iterator[np.ndarray]:
    """The samples of each span. Spans may overlap, but their starts must not fall. Past the end they come out short."""
    rest, held, held_from = iter(blocks), np.zeros(0, np.float32), 0
    for start, end in spans:
        while True:
            passed = min(start - held_from, len(held))
            held, held_from = held[passed:], held_from + passed
            if held_from + len(held) >= end or (block := next(rest, None)) is None:
                break
            held = np.concatenate([held, block])
        yield held[: end - start]
