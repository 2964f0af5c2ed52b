"""What turns audio into a feature. Models provide extractors; the dataset runs them."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from util.audio import Audio
from util.clock import FrameClock

# One recording's arrays by feature name, time first:
#   "content" (U, D), "prosody" (T, 3), "mel" (T, n_mels), "wave" (N,) int16, "speaker" (dim,)
Features = Mapping[str, np.ndarray]
PITCH, VOICED, ENERGY = range(3)  # the columns of "prosody"
WAVE_SCALE = 32768


class Extractor(Protocol):
    @property
    def identity(self) -> Mapping[str, Any]:
        """Everything besides the audio that decides the result (settings, weights, version), as JSON values."""

    def __call__(self, audio: Audio) -> np.ndarray:
        """The feature of one recording of any length, from one sample up."""


@runtime_checkable
class Batching(Protocol):
    """An extractor that gains from taking several recordings at once."""

    def together(self, audios: Sequence[Audio]) -> list[np.ndarray]:
        """The feature of each, as it would be alone but for rounding."""


class ContentEncoder(Extractor, Protocol):
    @property
    def dim(self) -> int: ...

    @property
    def clock(self) -> FrameClock: ...
