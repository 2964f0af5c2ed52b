"""Frame-level features: their timing and layout, and the extractors that models provide for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np

from util.audio.core import Audio

# One recording's arrays by feature name, time first:
#   "content" (U, D), "prosody" (T, 3), "mel" (T, n_mels), "wave" (N,) int16, "speaker" (dim,)
Features = Mapping[str, np.ndarray]
PITCH, VOICED, ENERGY = range(3)  # the columns of "prosody"
WAVE_SCALE = 32768


@dataclass(frozen=True)
class FrameClock:
    """The timing of a feature's frames: frame i is centred `first + i * period` seconds into the recording."""

    period: float
    first: float = 0.0

    def times(self, start: int, count: int) -> np.ndarray:
        """Return the times in seconds (count,) of the frames from `start` on."""
        return self.first + np.arange(start, start + count) * self.period

    def positions(self, times: np.ndarray) -> np.ndarray:
        """Return the fractional frame index at each of `times`."""
        return (times - self.first) / self.period


class Extractor(Protocol):
    """Computes one feature from audio, and names itself for the feature cache."""

    @property
    def identity(self) -> Mapping[str, Any]:
        """Everything besides the audio that decides the result (settings, weights, version), as JSON values."""

    def __call__(self, audio: Audio) -> np.ndarray:
        """Compute the feature of one recording of any length, from one sample up."""


@runtime_checkable
class Batching(Protocol):
    """An extractor that gains from taking several recordings at once."""

    def together(self, audios: Sequence[Audio]) -> list[np.ndarray]:
        """Compute each recording's feature, which is what it would be alone but for rounding."""


class ContentEncoder(Extractor, Protocol):
    """An extractor of content frames (U, dim), which are timed by its `clock`."""

    @property
    def dim(self) -> int: ...

    @property
    def clock(self) -> FrameClock: ...


def with_frame_count(values: np.ndarray, frames: int) -> np.ndarray:
    """Cut `values` to this many frames, or extend it by repeating the last."""
    return values[np.minimum(np.arange(frames), len(values) - 1)]
