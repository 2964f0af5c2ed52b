"""Operations on audio that comes in blocks of any sizes. It is mono unless a function says otherwise."""

from collections.abc import Iterable, Iterator

import numpy as np
import scipy  # whose submodules load when they are first used
import soxr

_MOST_SILENCE = 65536
_LIMITER_SECONDS = 0.01  # on both sides of a peak: a pitch period, so that the gain does not ripple within one


class BlockReader:
    """Takes any number of samples at a time from blocks (N, ...), with silence past their end."""

    def __init__(self, blocks: Iterable[np.ndarray]) -> None:
        self._rest, self._held = iter(blocks), np.zeros(0, np.float32)

    def blocks(self, count: int) -> Iterator[np.ndarray]:
        while count > 0:
            if not len(self._held):
                silence = np.zeros((min(count, _MOST_SILENCE), *self._held.shape[1:]), np.float32)
                self._held = next(self._rest, silence)
                continue
            taken, self._held = self._held[:count], self._held[count:]
            count -= len(taken)
            yield taken

    def take(self, count: int) -> np.ndarray:
        """Return the next `count` samples, which must be at least one, as one array."""
        return np.concatenate([*self.blocks(count)])

    def skip(self, count: int) -> None:
        for _ in self.blocks(count):
            pass


def resampled(
    blocks: Iterable[np.ndarray], rate: int, new_rate: int, channels: int | None = None
) -> Iterator[np.ndarray]:
    """Resample blocks (N,), or with `channels` blocks (N, channels), from `rate` to `new_rate`."""
    if rate == new_rate:
        yield from blocks
        return
    stream = soxr.ResampleStream(rate, new_rate, channels or 1)
    for block in blocks:
        yield stream.resample_chunk(np.ascontiguousarray(block, np.float32))
    yield stream.resample_chunk(np.zeros((0, channels) if channels else 0, np.float32), last=True)


def with_length(blocks: Iterable[np.ndarray], length: int) -> Iterator[np.ndarray]:
    """Cut the blocks off at `length` samples in all, or pad them to it with silence."""
    for block in blocks:
        yield block[:length]
        length -= min(length, len(block))
    yield np.zeros(length, np.float32)


def limited(blocks: Iterable[np.ndarray], rate: int, peak: float) -> Iterator[np.ndarray]:
    """Turn the blocks down smoothly around whatever exceeds `peak`, all channels alike. The rest is untouched."""
    reach = round(_LIMITER_SECONDS * rate)
    held, done = np.zeros(0, np.float32), 0  # the first `done` of `held` have been given already
    for block in blocks:
        held = np.concatenate([held, block]) if len(held) else block
        if (ready := len(held) - 2 * reach) > done:
            yield _limit(held, reach, peak)[done:ready]
            done = min(ready, 2 * reach)
            held = held[ready - done :]
    yield _limit(held, reach, peak)[done:]


def _limit(wave: np.ndarray, reach: int, peak: float) -> np.ndarray:
    size = np.abs(wave).max(axis=tuple(range(1, wave.ndim)))
    if size.max(initial=0) <= peak:
        return wave
    allowed = scipy.ndimage.minimum_filter1d(peak / np.maximum(size, peak, dtype=np.float64), 2 * reach + 1)
    return (wave.T * scipy.ndimage.uniform_filter1d(allowed, 2 * reach + 1)).T.astype(np.float32)


def stretches(blocks: Iterable[np.ndarray], spans: Iterable[tuple[int, int]]) -> Iterator[np.ndarray]:
    """Yield the samples of each span. Spans may overlap but their starts must not fall, and the last may be short."""
    rest, held, held_from = iter(blocks), np.zeros(0, np.float32), 0
    for start, end in spans:
        while True:
            passed = min(start - held_from, len(held))
            held, held_from = held[passed:], held_from + passed
            if held_from + len(held) >= end or (block := next(rest, None)) is None:
                break
            held = np.concatenate([held, block])
        yield held[: end - start]
