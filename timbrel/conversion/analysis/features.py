"""Extracting a source's content and prosody."""

import copy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import torch

from dataset.batching import Example
from dataset.extractors import extract
from model.content.cepstral import CepstralSettings
from model.settings import ModelSettings
from timbrel.conversion.analysis.chunks import ChunkBounds
from timbrel.conversion.analysis.sources import AudioLike, Source
from util.audio.core import Audio
from util.audio.features import ContentEncoder, FrameClock, with_frame_count
from util.audio.reader import read_audio
from util.errors import TimbrelError

_HIGHEST_SUNG_HZ = 1600.0  # G6
_WORD_SECONDS, _PADDED_SECONDS = 1.5, 3.0  # Whisper misreads a lone word unless silence follows it


@dataclass(frozen=True, eq=False)
class FrameFeatures:
    """A model's input for one chunk of T mel frames."""

    content: np.ndarray  # (U, D)
    clock: FrameClock  # of the content's frames
    prosody: np.ndarray  # (T, 3), with the F0 that the output should have
    voice: np.ndarray  # (T,), False in pauses
    seed: int
    sung: np.ndarray | None = None  # (T,), True in sung phrases


class FeatureExtractor:
    """A voice's content encoder and F0 tracker. `DumpExtractor` overrides the methods that can read a dump instead."""

    def __init__(self, settings: ModelSettings, content_dim: int | None, device: torch.device) -> None:
        self.spectrum, self.tracker = settings.spectrum, settings.prosody.build(settings.spectrum)
        self._tracker_settings, self._pads_words = settings.prosody, settings.content.type == "whisper"
        self.encoder = self._build_encoder(settings, device)
        if self.encoder is not None and content_dim not in (None, self.encoder.dim):
            raise TimbrelError(
                f"This voice takes {content_dim} content channels, but its content encoder gives {self.encoder.dim}.",
                "Use the encoder that it was trained with.",
            )

    @classmethod
    def without_encoder(cls) -> Self:
        """Make an extractor that tracks the F0 and downloads nothing."""
        settings = ModelSettings(trainer="", content=CepstralSettings())
        return cls(settings, None, torch.device("cpu")).for_singing

    @cached_property
    def for_singing(self) -> Self:
        """An extractor with the same encoder, whose tracker reaches the highest sung notes."""
        other, own = copy.copy(self), self._tracker_settings
        other.tracker = own.model_copy(update={"fmax": max(own.fmax, _HIGHEST_SUNG_HZ)}).build(self.spectrum)
        return other

    def open(self, given: AudioLike, track: int | None = None) -> Source:
        """Open a file or an array whose features this extractor can provide."""
        self.check_can_encode(source := Source.of(given, track))
        return source

    def open_example(self, audio: Audio, example: Example, content_clock: FrameClock) -> Source:
        """Open the `audio` of a prepared corpus's `example`. Only a dump's features are taken from the example."""
        return self.open((audio.samples, audio.rate))

    def check_can_encode(self, source: Source) -> None:
        """Refuse a source whose content would have to be computed by an encoder that Timbrel lacks."""

    def content(self, source: Source, audio: Audio, start: float) -> tuple[np.ndarray, FrameClock]:
        """Encode `audio`, which begins `start` seconds into the source, as frames (U, D) timed from its beginning."""
        assert self.encoder is not None
        clock, frames = self.encoder.clock, None
        if self._pads_words and audio.seconds < _WORD_SECONDS:
            frames, silence = (
                int(audio.seconds / clock.period) + 1,
                round((_PADDED_SECONDS - audio.seconds) * audio.rate),
            )
            audio = Audio(np.pad(audio.samples, (0, silence)), audio.rate)
        return extract(audio, {"content": self.encoder})["content"][:frames], clock

    def prosody(self, source: Source, audio: Audio, bounds: ChunkBounds) -> np.ndarray:
        """Track the prosody (T, 3) of `audio`, which is the chunk of the source within `bounds`."""
        return with_frame_count(extract(audio, {"prosody": self.tracker})["prosody"], bounds.frames)

    def prosody_of(self, path: Path) -> np.ndarray:
        """Track the prosody (T, 3) of a whole file."""
        return extract(read_audio(path), {"prosody": self.tracker})["prosody"]

    def _build_encoder(self, settings: ModelSettings, device: torch.device) -> ContentEncoder | None:
        return settings.content.build(device)


def interpolate(values: np.ndarray, clock: FrameClock, times: np.ndarray) -> np.ndarray:
    """Interpolate frames (T, ...) on `clock` linearly at `times` (N,) in seconds. The end frames hold beyond."""
    positions = clock.positions(times).clip(0, len(values) - 1)
    before = positions.astype(int)
    after, share = np.minimum(before + 1, len(values) - 1), (positions % 1).astype(np.float32)
    return values[before] + share.reshape(-1, *[1] * (values.ndim - 1)) * (values[after] - values[before])
