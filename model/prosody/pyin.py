"""Pitch by librosa's pYIN, which needs no weights and takes far longer."""

from importlib.metadata import version
from typing import Literal

import numpy as np

from model.prosody.base import ProsodyExtractor, Track, TrackerSettings
from util.audio.core import RATE, Audio
from util.audio.spectrum import Spectrum

_HOP, _WINDOW = 160, 1024  # the window holds three periods of the lowest pitch


class PyinSettings(TrackerSettings):
    type: Literal["pyin"] = "pyin"

    def build(self, spectrum: Spectrum) -> ProsodyExtractor:
        return _PyinExtractor(self, spectrum, {"librosa": version("librosa")})


class _PyinExtractor(ProsodyExtractor):
    def track(self, audio: Audio) -> Track:
        import librosa

        lowest, highest = self._settings.fmin, self._settings.fmax
        hz, voiced, _ = librosa.pyin(
            audio.at_rate(RATE), fmin=lowest, fmax=highest, sr=RATE, frame_length=_WINDOW, hop_length=_HOP
        )
        return Track(np.arange(len(hz)) * _HOP / RATE, hz, voiced.astype(np.float32))
