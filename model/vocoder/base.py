"""What every vocoder is given, and gives."""

from typing import NamedTuple, Protocol

from torch import Tensor


class Melody(NamedTuple):
    """The pitch at which a spectrum's harmonics stand."""

    hz: Tensor  # (T,), carried through unvoiced frames
    voiced: Tensor  # (T,), 1 or 0


class Vocoder(Protocol):
    def __call__(self, log_mel: Tensor, melody: Melody | None = None) -> Tensor:
        """Frames (T, n_mels) to float32 samples (T * hop_length,) on the CPU, the same each time.

        Give `melody` only if the spectrum follows it. A vocoder that needs one and gets none finds it out.
        """
        ...
