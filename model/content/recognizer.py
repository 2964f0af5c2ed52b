"""Content as the bottleneck of a recogniser that Timbrel has trained."""

from typing import Literal

import numpy as np
import torch

from model.content.stored import OwnEncoderSettings, StoredEncoder
from model.recognizer.network import Encoder
from model.recognizer.streaming import EncoderStream
from util.audio.core import Audio
from util.config.settings import Place
from util.errors import TimbrelError

_CHUNK_SECONDS = 30


class RecognizerContentSettings(OwnEncoderSettings):
    type: Literal["recognizer"] = "recognizer"
    name: Place  # a run's folder or a checkpoint

    def build(self, device: torch.device) -> "RecognizerEncoder":
        return RecognizerEncoder(self.open(), device)


class RecognizerEncoder:
    """Frames (U, dim), each standardised."""

    def __init__(self, stored: StoredEncoder, device: torch.device) -> None:
        if not isinstance(network := stored.network(), Encoder):
            raise TimbrelError(f"{stored.path} is a causal encoder, and no recogniser. Set content.type=causal.")
        self._network, self._device = network.to(device), device
        self.identity = {"version": 1, "type": "recognizer", "revision": stored.revision}
        self.dim, self.clock = network.to_bottleneck.out_features, network.clock

    def __call__(self, audio: Audio) -> np.ndarray:
        rate, stream = self._network.spectrum.sample_rate, EncoderStream(self._network)
        *chunks, last = torch.from_numpy(audio.at_rate(rate)).to(self._device).split(_CHUNK_SECONDS * rate)
        return torch.cat([*map(stream.feed, chunks), stream.feed(last, is_last=True)]).half().cpu().numpy()
