"""Separating a song with Demucs, through its own API."""

import numpy as np
import torch

from util.audio.core import Audio
from util.errors import TimbrelError
from util.pretrained import first_line

_MODEL = "hf://htdemucs"  # safetensors; without the prefix, Demucs falls back to a pickle


class DemucsSeparator:
    def __init__(self, device: torch.device) -> None:
        try:
            from demucs.api import Separator
        except ImportError as error:
            raise TimbrelError("Demucs is not installed.", "Run: python -m pip install 'demucs>=4.1'") from error
        try:
            self._separator = Separator(_MODEL, device=str(device), shifts=0)  # a shift would be random
        except Exception as error:  # from the network, the hub client or a damaged file
            raise TimbrelError(f"Cannot get Demucs's weights: {first_line(error)}", "Check the connection.") from error

    def __call__(self, dialogue: Audio, channels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the vocals (N,) and the other stems (N, C) of mono or stereo `channels` (N, C)."""
        (length, count), rate = channels.shape, self._separator.samplerate
        if count > 2:
            raise TimbrelError("Demucs takes mono or stereo, and no surround sound.", "Leave out --separator.")
        stereo = np.stack([Audio(channels[:, one], dialogue.rate).at_rate(rate) for one in (0, -1)])
        stems = self._separator.separate_tensor(torch.from_numpy(stereo))[1]
        vocals = stems.pop("vocals").mean(dim=0, keepdim=True)
        music = torch.stack(list(stems.values())).sum(dim=0)
        waves = torch.cat([vocals, music if count == 2 else music.mean(dim=0, keepdim=True)]).cpu().numpy()
        own = np.stack([np.resize(Audio(one, rate).at_rate(dialogue.rate), length) for one in waves])
        return own[0], own[1:].T
