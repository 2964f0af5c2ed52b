"""Audio as the pretrained networks take it."""

import numpy as np

from util.audio import SPEECH_LEVEL, Audio

RATE = 16000


def heard(audio: Audio) -> np.ndarray:
    """Samples (N,) at RATE and at the standard level."""
    return audio.at_level(SPEECH_LEVEL).at_rate(RATE)
