"""Bringing a decoder nearer to a voice that it was never trained on, without training it.

A speaker vector gives only the outline of a voice. So the decoder says the references again, and whatever it missed
there is added to the frames of a conversion that are most alike.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from timbrel.conversion.pipeline import Script
from timbrel.conversion.references import References
from timbrel.conversion.retrieval import NearestRows, content_at_frames
from util.clock import FrameClock

_NEIGHBOURS = 5
_MEL_WEIGHT = 0.7  # of the decoder's own spectrum in finding them, against the content
_SMOOTHING_FRAMES = 3


class Adaptation:
    def __init__(self, references: References, decode: Callable[[Script], Tensor], clock: FrameClock) -> None:
        """`decode` gives log-mel (T, n_mels) on `clock`."""
        self._clock, keys, missed = clock, [], []
        for script, real in zip(references.scripts, references.mels(), strict=True):
            decoded = decode(script)
            keys.append(self._keys(script, decoded)[script.voice])
            missed.append((torch.from_numpy(real) - decoded)[script.voice])
        self._missed = NearestRows(torch.cat(keys), torch.cat(missed), _NEIGHBOURS)

    def __call__(self, script: Script, decoded: Tensor) -> Tensor:
        """Log-mel (T, n_mels) to the same."""
        missed = self._missed(self._keys(script, decoded)).T
        return decoded + nn.functional.avg_pool1d(missed, _SMOOTHING_FRAMES, 1, 1, count_include_pad=False).T

    def _keys(self, script: Script, decoded: Tensor) -> Tensor:
        content = content_at_frames(script.content, script.clock, self._clock, len(decoded))
        return torch.cat([content / content.size(1) ** 0.5, _MEL_WEIGHT * decoded / decoded.size(1) ** 0.5], dim=1)
