"""The base classes of speaker settings and speaker encoders."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import torch

from util.audio.core import Audio
from util.config.settings import Settings
from util.errors import TimbrelError
from util.hub import Role

ROLE = Role(
    "speaker",
    "speaker encoder",
    "To train without it, add speaker.type=table; a voice that is already trained needs its own encoder.",
)
_WINDOW_SECONDS = 20  # bounds the memory, which grows with the length or its square


class SpeakerNetwork(Protocol):
    name: str
    revision: str

    def embed(self, audio: Audio) -> np.ndarray:
        """Return a unit vector (dim,), whatever the sample rate and the level."""

    def embed_each(self, pieces: Sequence[Audio]) -> np.ndarray:
        """Return unit vectors (pieces, dim) for pieces of speech of up to two seconds."""
        return np.stack(list(map(self.embed, pieces)))


class SpeakerEncoder:
    """Extracts a unit vector (dim,) from audio of any length, as the mean over its windows."""

    def __init__(self, identity: Mapping[str, Any], load: Callable[[], SpeakerNetwork]) -> None:
        self.identity, self._load = identity, load

    def __call__(self, audio: Audio) -> np.ndarray:
        windows = np.array_split(audio.samples, math.ceil(audio.seconds / _WINDOW_SECONDS))
        vectors = [self._network.embed(Audio(window, audio.rate)) for window in windows]
        # The weights are powers, so that a window of room tone counts for next to nothing.
        mean = np.average(vectors, axis=0, weights=[np.square(window).mean() + 1e-20 for window in windows])
        if not np.isfinite(mean).all():
            raise TimbrelError("The speaker encoder's output is not finite. Its weights are damaged: get them again.")
        return (mean / max(float(np.linalg.norm(mean)), 1e-12)).astype(np.float32)

    @cached_property
    def _network(self) -> SpeakerNetwork:
        """The network, which is loaded on first use so that a prepared corpus never pays for it."""
        return self._load()


class BaseSpeakerSettings(Settings):
    takes_references: ClassVar[bool] = False  # whether `build` gives an encoder, so that any recording names a voice

    def pinned(self) -> Self:
        """Name the exact weights in a copy of these settings, so that a later upload cannot change a trained voice."""
        return self

    def build(self, device: torch.device) -> SpeakerEncoder:
        raise TimbrelError(
            "This voice has no speaker encoder.",
            "Name one of its speakers, or train with speaker.type=ge2e.",
            key="speaker",
        )
