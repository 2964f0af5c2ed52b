"""Content as a hidden layer of Whisper's encoder."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from util.hearing import RATE

STRIDE = 320  # samples a frame
WINDOW_FRAMES = 1500  # it takes nothing but 30 seconds


def hearing(encoder: Any) -> Callable[[np.ndarray], Tensor]:
    """From at most a window of samples (N,), padded with silence, to the output (WINDOW_FRAMES, dim) of `encoder`."""
    from transformers import WhisperFeatureExtractor

    front_end = WhisperFeatureExtractor(encoder.config.num_mel_bins)

    @torch.inference_mode()
    def hear(wave: np.ndarray) -> Tensor:
        mel = front_end(wave, sampling_rate=RATE, return_tensors="pt").input_features
        return encoder(mel.to(encoder.device)).last_hidden_state[0]

    return hear
