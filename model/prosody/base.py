"""Pitch and voicing from any tracker, with energy, on the mel frames."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from util.audio.core import Audio
from util.audio.features import ENERGY, PITCH, VOICED
from util.audio.spectrum import Spectrum
from util.config.settings import Settings

_UNVOICED_HZ = 150.0  # the contour of a recording with no voiced frame
_ENERGY_FLOOR = 1e-5


class TrackerSettings(Settings):
    fmin: float = Field(default=50.0, ge=47)
    fmax: float = Field(default=1100.0, le=2093)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.fmax < 1.5 * self.fmin:
            raise ValueError("fmax must be at least 1.5 times fmin.")
        return self


class Track(NamedTuple):
    """A tracker's result, on its own frames."""

    seconds: np.ndarray
    hz: np.ndarray
    confidence: np.ndarray  # voiced from 0.5 up


class ProsodyExtractor(ABC):
    """Extracts frames (T, 3) of F0 in Hz, interpolated through unvoiced gaps, voicing as 1 or 0, and ln RMS energy."""

    def __init__(self, settings: TrackerSettings, spectrum: Spectrum, versions: dict[str, str]) -> None:
        self._settings, self._spectrum = settings, spectrum
        self.identity = {"version": 1, **versions, "frames": spectrum.framing, **settings.model_dump()}

    @abstractmethod
    def track(self, audio: Audio) -> Track: ...

    def __call__(self, audio: Audio) -> np.ndarray:
        wave = audio.at_rate(self._spectrum.sample_rate)
        times = self._spectrum.clock.times(0, self._spectrum.frame_count(len(wave)))
        track = self.track(audio)
        sure = track.confidence >= 0.5
        prosody = np.full((len(times), 3), _UNVOICED_HZ, np.float32)
        if sure.any():
            prosody[:, PITCH] = np.exp(np.interp(times, track.seconds[sure], np.log(track.hz[sure])))
        prosody[:, VOICED] = np.interp(times, track.seconds, track.confidence) >= 0.5
        prosody[:, ENERGY] = _log_energy(wave, self._spectrum.hop_length, len(times))
        return prosody


def _log_energy(wave: np.ndarray, hop: int, frames: int) -> np.ndarray:
    """Return ln RMS under a Hann window of four hops, since a narrower one would ripple with a low voice's pulses."""
    power = np.pad(np.square(wave), (2 * hop, 3 * hop))
    window = np.hanning(4 * hop + 1).astype(np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(power, len(window))[::hop][:frames]
    return 0.5 * np.log(np.einsum("ij,j->i", windows, window / window.sum()) + _ENERGY_FLOOR**2)
