"""Content as a hidden layer of Whisper's encoder."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from util.audio.core import RATE

STRIDE = 320  # samples a frame
WINDOW_FRAMES = 1500  # it takes nothing but 30 seconds


def batch_encoder(encoder: Any) -> Callable[[Sequence[np.ndarray]], Tensor]:
    """From B waves of at most a window, padded with silence, to the output (B, WINDOW_FRAMES, dim) of `encoder`."""
    from transformers import WhisperFeatureExtractor

    front_end = WhisperFeatureExtractor(encoder.config.num_mel_bins)

    @torch.inference_mode()
    def run_encoder(waves: Sequence[np.ndarray]) -> Tensor:
        mel = front_end(list(waves), sampling_rate=RATE, return_tensors="pt").input_features
        return encoder(mel.to(encoder.device)).last_hidden_state

    return run_encoder
