"""Content as the bottleneck of a recogniser that Timbrel has trained."""

import math
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from model.content.stored import OwnEncoderSettings, StoredEncoder
from model.recognizer.network import Encoder
from util.audio.core import Audio
from util.audio.spectrum import Spectrogram
from util.config.settings import Place
from util.errors import TimbrelError

_CHUNK_FRAMES = 1500


class RecognizerContentSettings(OwnEncoderSettings):
    type: Literal["recognizer"] = "recognizer"
    name: Place  # a run's folder or a checkpoint

    def build(self, device: torch.device) -> "RecognizerEncoder":
        return RecognizerEncoder(self.open(), device)


class RecognizerEncoder:
    """Extracts a recogniser's bottleneck (U, dim), with each frame standardised."""

    def __init__(self, stored: StoredEncoder, device: torch.device) -> None:
        if not isinstance(network := stored.network(), Encoder):
            cause = f"{stored.path} is a causal encoder, and no recogniser."
            raise TimbrelError(cause, "Set content.type=causal.", key="content.type")
        self._network, self._device = network.to(device), device
        self.identity = {"version": 1, "type": "recognizer", "revision": stored.revision}
        self.dim, self.clock = network.to_bottleneck.out_features, network.clock

    def __call__(self, audio: Audio) -> np.ndarray:
        wave = torch.from_numpy(audio.at_rate(self._network.spectrum.sample_rate)).to(self._device)
        return encode_in_chunks(self._network, wave, _CHUNK_FRAMES).half().cpu().numpy()


@torch.inference_mode()
def encode_in_chunks(encoder: Encoder, wave: Tensor, chunk_frames: int) -> Tensor:
    """Return the frames (U, dim) of one pass over `wave` (N,), computed in overlapping chunks to bound the memory."""
    sizes, spectrogram = encoder.settings, Spectrogram(encoder.spectrum).to(wave.device)
    step = sizes.stride * encoder.spectrum.hop_length
    context, chunks = sizes.layers * (sizes.kernel - 1) + math.ceil(encoder.spectrum.win_length / step), []
    for start in range(0, math.ceil(len(wave) / step), chunk_frames):
        first = max(0, start - context)
        log_mel = spectrogram.log_mel(wave[None, first * step : (start + chunk_frames + context) * step])
        content, _ = encoder(log_mel, torch.ones_like(log_mel[..., :1], dtype=torch.bool))
        chunks.append(content[0, start - first :][:chunk_frames])
    return torch.cat(chunks)
