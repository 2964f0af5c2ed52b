"""Pitch by SwiftF0, a small neural tracker."""

from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING, Literal

import torch

from model.prosody.base import ProsodyExtractor, Track, TrackerSettings
from util.audio.core import RATE, Audio
from util.audio.spectrum import Spectrum

if TYPE_CHECKING:
    from swift_f0 import SwiftF0


class SwiftF0Settings(TrackerSettings):
    type: Literal["swift_f0"] = "swift_f0"

    def build(self, spectrum: Spectrum) -> ProsodyExtractor:
        return _SwiftF0Extractor(self, spectrum, {"swift_f0": version("swift-f0")})


class _SwiftF0Extractor(ProsodyExtractor):
    def track(self, audio: Audio) -> Track:
        found = self._tracker.detect(audio.at_rate(RATE), RATE, self._settings.fmin, self._settings.fmax)
        return Track(found.timestamps, found.pitch_hz, found.confidence)

    @cached_property
    def _tracker(self) -> "SwiftF0":
        from swift_f0 import SwiftF0

        # Threads that spin between calls would take the cores from the content encoder.
        return SwiftF0(threads=min(torch.get_num_threads(), 4), spin=False)
