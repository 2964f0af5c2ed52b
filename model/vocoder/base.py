"""What every vocoder is given, and gives."""

from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from util.audio.features import PITCH, VOICED


class F0(NamedTuple):
    """The pitch at which a mel spectrogram's harmonics stand."""

    hz: Tensor  # (T,), carried through unvoiced frames
    voiced: Tensor  # (T,), 1 or 0

    @classmethod
    def of(cls, prosody: np.ndarray) -> "F0":
        return cls(torch.tensor(prosody[:, PITCH]), torch.tensor(prosody[:, VOICED]))


class Vocoder(Protocol):
    def __call__(self, log_mel: Tensor, f0: F0 | None = None) -> Tensor:
        """Frames (T, n_mels) to float32 samples (T * hop_length,) on the CPU, the same each time.

        Give `f0` only if the mel follows it. A vocoder that needs one and gets none finds it out.
        """
        ...
