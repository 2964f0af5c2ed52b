"""Pitch and voicing by SwiftF0, with energy, on the spectrum's frames."""

from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
import torch
from pydantic import Field, model_validator

from util.audio import Audio
from util.extractor import ENERGY, PITCH, VOICED
from util.settings import Settings
from util.spectrum import Spectrum

if TYPE_CHECKING:
    from swift_f0 import SwiftF0

_TRACKER_RATE = 16000
_VOICED_CONFIDENCE = 0.5  # where SwiftF0 is calibrated
_UNVOICED_HZ = 150.0  # the contour of a recording with no voiced frame
_ENERGY_FLOOR = 1e-5


class SwiftF0Settings(Settings):
    type: Literal["swift_f0"] = "swift_f0"
    fmin: float = Field(default=50.0, ge=47)
    fmax: float = Field(default=1100.0, le=2093)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.fmax < 1.5 * self.fmin:
            raise ValueError("fmax must be at least 1.5 times fmin.")
        return self


class SwiftF0Extractor:
    """Frames (T, 3): pitch in Hz, carried through unvoiced gaps; voicing, 1 or 0; energy as ln RMS."""

    def __init__(self, settings: SwiftF0Settings, spectrum: Spectrum) -> None:
        self._settings, self._spectrum = settings, spectrum
        self.identity = {
            "version": 1,
            "swift_f0": version("swift-f0"),
            "frames": spectrum.framing,
            **settings.model_dump(),
        }

    def __call__(self, audio: Audio) -> np.ndarray:
        wave = audio.at_rate(self._spectrum.sample_rate)
        times = self._spectrum.clock.times(0, self._spectrum.frame_count(len(wave)))
        track = self._tracker.detect(
            audio.at_rate(_TRACKER_RATE), _TRACKER_RATE, self._settings.fmin, self._settings.fmax
        )
        sure = track.confidence >= _VOICED_CONFIDENCE
        prosody = np.full((len(times), 3), _UNVOICED_HZ, np.float32)
        if sure.any():
            prosody[:, PITCH] = np.exp(np.interp(times, track.timestamps[sure], np.log(track.pitch_hz[sure])))
        prosody[:, VOICED] = np.interp(times, track.timestamps, track.confidence) >= _VOICED_CONFIDENCE
        prosody[:, ENERGY] = _log_energy(wave, self._spectrum.hop_length, len(times))
        return prosody

    @cached_property
    def _tracker(self) -> "SwiftF0":
        from swift_f0 import SwiftF0

        # Threads that spin between calls would take the cores from the content encoder.
        return SwiftF0(threads=min(torch.get_num_threads(), 4), spin=False)


def _log_energy(wave: np.ndarray, hop: int, frames: int) -> np.ndarray:
    """Under a Hann window four hops wide: a narrower one would ripple with a low voice's pitch pulses."""
    power = np.pad(np.square(wave), (2 * hop, 3 * hop))
    window = np.hanning(4 * hop + 1).astype(np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(power, len(window))[::hop][:frames]
    return 0.5 * np.log(np.einsum("ij,j->i", windows, window / window.sum()) + _ENERGY_FLOOR**2)
