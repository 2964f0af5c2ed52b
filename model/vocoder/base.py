"""What every vocoder is given, and gives."""

from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from util.extractor import PITCH, VOICED


class Melody(NamedTuple):
    """The pitch at which a spectrum's harmonics stand."""

    hz: Tensor  # (T,), carried through unvoiced frames
    voiced: Tensor  # (T,), 1 or 0

    @classmethod
    def of(cls, prosody: np.ndarray) -> "Melody":
        return cls(torch.tensor(prosody[:, PITCH]), torch.tensor(prosody[:, VOICED]))


class Vocoder(Protocol):
    def __call__(self, log_mel: Tensor, melody: Melody | None = None) -> Tensor:
        """Frames (T, n_mels) to float32 samples (T * hop_length,) on the CPU, the same each time.

        Give `melody` only if the spectrum follows it. A vocoder that needs one and gets none finds it out.
        """
        ...
