"""The interface of every vocoder."""

from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from util.audio.features import PITCH, VOICED


class F0(NamedTuple):
    """The F0 contour that a mel spectrogram's harmonics follow."""

    hz: Tensor  # (T,), carried through unvoiced frames
    voiced: Tensor  # (T,), 1 or 0

    @classmethod
    def of(cls, prosody: np.ndarray) -> "F0":
        return cls(torch.tensor(prosody[:, PITCH]), torch.tensor(prosody[:, VOICED]))


class Vocoder(Protocol):
    def __call__(self, log_mel: Tensor, f0: F0 | None = None) -> Tensor:
        """Turn frames (T, n_mels) into float32 samples (T * hop_length,) on the CPU, the same each time.

        Give `f0` only if the mel follows it. A vocoder that needs an F0 and gets none tracks it.
        """
        ...
