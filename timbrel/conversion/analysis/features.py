"""Extracting a source's content and prosody."""

import copy
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
import torch

from dataset.extractors import extract
from model.settings import ModelSettings
from timbrel.conversion.analysis.chunks import ChunkBounds
from timbrel.conversion.analysis.sources import AudioLike, Source
from util.audio.core import Audio
from util.audio.features import ContentEncoder, FrameClock, with_frame_count
from util.audio.reader import Span, read_audio
from util.errors import TimbrelError
from util.files import user_path

_HIGHEST_SUNG_HZ = 1600.0  # G6


@dataclass(frozen=True)
class Input:
    source: Source
    is_dumped: ClassVar[bool] = False  # its features are read, not computed


class FeatureExtractor:
    def __init__(self, settings: ModelSettings, content_dim: int | None, device: torch.device) -> None:
        self.spectrum, self.tracker = settings.spectrum, settings.prosody.build(settings.spectrum)
        self._tracker_settings = settings.prosody
        self.encoder = self._build_encoder(settings, device)
        if self.encoder is not None and content_dim not in (None, self.encoder.dim):
            raise TimbrelError(
                f"This voice takes {content_dim} content channels, but its content encoder gives {self.encoder.dim}. "
                "Use the encoder that it was trained with."
            )

    @cached_property
    def for_singing(self) -> Self:
        """With the same encoder, and a tracker that reaches the highest notes."""
        other, own = copy.copy(self), self._tracker_settings
        other.tracker = own.model_copy(update={"fmax": max(own.fmax, _HIGHEST_SUNG_HZ)}).build(self.spectrum)
        return other

    def open(self, path: Path, span: Span = None) -> Input:
        return self.computable(Source.of_file(path, span))

    def open_any(self, given: AudioLike, track: int | None = None) -> Input:
        if isinstance(given, str | os.PathLike) and track is None:
            return self.open(user_path(given))
        if isinstance(given, str | os.PathLike):
            return self.computable(Source.of_file(user_path(given), track=track))
        if track is not None:
            raise TimbrelError("An array has no tracks. Leave out track.")
        return self.computable(Source.of_samples(given))

    def content(self, given: Input, audio: Audio, start: float) -> tuple[np.ndarray, FrameClock]:
        """Frames (U, D) for `audio`, which begins `start` seconds into the input, as their clock does."""
        assert self.encoder is not None
        return extract(audio, {"content": self.encoder})["content"], self.encoder.clock

    def prosody(self, given: Input, audio: Audio, bounds: ChunkBounds) -> np.ndarray:
        """Frames (T, 3) for `audio`, which is that chunk of the input."""
        return with_frame_count(extract(audio, {"prosody": self.tracker})["prosody"], bounds.frames)

    def prosody_of(self, path: Path) -> np.ndarray:
        """Frames (T, 3) of a reference."""
        return extract(read_audio(path), {"prosody": self.tracker})["prosody"]

    def _build_encoder(self, settings: ModelSettings, device: torch.device) -> ContentEncoder | None:
        return settings.content.build(device)

    def computable(self, source: Source) -> Input:
        return Input(source)
