"""Bringing a decoder's spectra nearer to the target's real ones, without training it.

The decoder says some of the target's speech again, and whatever it missed there is added to the frames of a conversion
that are most alike. That restores the detail which it smooths away, and what a speaker vector does not tell.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from timbrel.conversion.pipeline import Script
from timbrel.conversion.retrieval import NearestRows, content_at_frames
from util.clock import FrameClock

_MEL_WEIGHT = 0.7  # of the decoder's own spectrum in finding them, against the content
_SMOOTHING_FRAMES = 3


class Strength(NamedTuple):
    neighbours: int
    gain: float


FOR_REFERENCES = Strength(5, 1.0)
FOR_TRAINING_SPEECH = Strength(2, 1.3)  # there is more to choose from, and the decoder misses less of it


class Adaptation:
    def __init__(
        self,
        said: Iterable[tuple[Script, Tensor]],
        decode: Callable[[Script], Tensor],
        clock: FrameClock,
        how: Strength,
    ) -> None:
        """Each script comes with its real log-mel (T, n_mels) on `clock`, and `decode` gives the decoder's."""
        self._clock, keys, missed = clock, [], []
        for script, real in said:
            decoded = decode(script)
            keys.append(self._keys(script, decoded)[script.voice])
            missed.append(how.gain * (real - decoded)[script.voice])
        self._missed = NearestRows(torch.cat(keys), torch.cat(missed), how.neighbours)

    def __call__(self, script: Script, decoded: Tensor) -> Tensor:
        """What to add to the log-mel (T, n_mels)."""
        missed = self._missed(self._keys(script, decoded)).T
        return nn.functional.avg_pool1d(missed, _SMOOTHING_FRAMES, 1, 1, count_include_pad=False).T

    def _keys(self, script: Script, decoded: Tensor) -> Tensor:
        content = content_at_frames(script.content, script.clock, self._clock, len(decoded))
        return torch.cat([content / content.size(1) ** 0.5, _MEL_WEIGHT * decoded / decoded.size(1) ** 0.5], dim=1)
