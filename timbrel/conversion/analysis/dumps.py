"""Features for a voice with one of EasyVC's encoders, which are read from the dump if the source is in it."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dataset.batching import Example
from model.content.easyvc import EasyVCContentSettings, dumped_clock
from model.settings import ModelSettings
from timbrel.conversion.analysis.chunks import ChunkBounds
from timbrel.conversion.analysis.features import FeatureExtractor
from timbrel.conversion.analysis.sources import AudioLike, DumpedFeatures, Source
from timbrel.easyvc.catalogue import Catalogue, Listed
from timbrel.easyvc.dump import content_period, read_content
from timbrel.easyvc.features import SLACK_SECONDS, dump_folders
from util.audio.core import Audio
from util.audio.decoding import UnreadableAudioError
from util.audio.features import ContentEncoder, FrameClock, with_frame_count
from util.files import user_path


def build_extractor(
    settings: ModelSettings, config: Mapping[str, Any], content_dim: int, device: torch.device
) -> FeatureExtractor:
    """Build a trained voice's extractor. `config` holds its run's settings, which say where any dump is."""
    if isinstance(settings.content, EasyVCContentSettings):
        return DumpExtractor(settings, config, content_dim, device)
    return FeatureExtractor(settings, content_dim, device)


class DumpExtractor(FeatureExtractor):
    """Reads the features of dumped sources. Its `encoder` is None if Timbrel cannot compute those of others."""

    def __init__(
        self, settings: ModelSettings, config: Mapping[str, Any], content_dim: int, device: torch.device
    ) -> None:
        super().__init__(settings, content_dim, device)
        self.catalogue, self._content_dim = Catalogue(config), content_dim
        self._folders = dump_folders(settings, self.catalogue.settings) if self.catalogue.settings else {}

    def open(self, given: AudioLike, track: int | None = None) -> Source:
        """Open just the dumped segment of a file that the dump lists once, and any other source whole."""
        rows = self._rows_with_content(user_path(given)) if isinstance(given, str | os.PathLike) and not track else []
        if len({row.recording.span for row, _ in rows}) != 1:
            return super().open(given, track)
        row, path = rows[0]
        source, content = Source.of(given, span=row.recording.span), read_content(path, self._content_dim)
        clock = dumped_clock(content_period(len(content), source.seconds))
        if abs(len(content) * clock.period - source.seconds) > SLACK_SECONDS:
            raise UnreadableAudioError(path, f"it is not as long as {source.path}. Dump it again")
        return replace(source, dumped=DumpedFeatures(np.array(content), clock, self._dumped_prosody(row)))

    def open_example(self, audio: Audio, example: Example, content_clock: FrameClock) -> Source:
        start = example.start * self.spectrum.clock.period
        content, clock = _excerpt(example.features["content"], content_clock, start, audio.seconds)
        prosody = np.array(example.features["prosody"][example.start :]) if "prosody" in self._folders else None
        return replace(Source.of((audio.samples, audio.rate)), dumped=DumpedFeatures(content, clock, prosody))

    def check_can_encode(self, source: Source) -> None:
        if self.encoder is None:
            in_parts = len(self._rows_with_content(source.path)) > 1
            problem = "is dumped in several stretches" if in_parts else f"is not among {self.catalogue.describe()}"
            raise UnreadableAudioError(
                source.path,
                f"Timbrel lacks the encoder {self._folders.get('content')}, so this model converts dumped items only, "
                f"and this file {problem}. Dump it as one item with EasyVC, or train with another encoder",
            )

    def content(self, source: Source, audio: Audio, start: float) -> tuple[np.ndarray, FrameClock]:
        if source.dumped:
            return _excerpt(source.dumped.content, source.dumped.clock, start, audio.seconds)
        assert self.encoder is not None  # `check_can_encode` has refused the source otherwise
        return self.encoder(audio), self.encoder.clock  # EasyVC's encoders take a recording at its own level

    def prosody(self, source: Source, audio: Audio, bounds: ChunkBounds) -> np.ndarray:
        if source.dumped and source.dumped.prosody is not None:
            return with_frame_count(source.dumped.prosody, bounds.last)[bounds.first :].copy()
        return super().prosody(source, audio, bounds)

    def prosody_of(self, path: Path) -> np.ndarray:
        found = [one for one in map(self._dumped_prosody, self.catalogue.rows_of(path)) if one is not None]
        return np.concatenate(found) if found else super().prosody_of(path)

    def _build_encoder(self, settings: ModelSettings, device: torch.device) -> ContentEncoder | None:
        assert isinstance(settings.content, EasyVCContentSettings)
        return settings.content.build(device) if settings.content.is_computable else None

    def _rows_with_content(self, path: Path) -> list[tuple[Listed, Path]]:
        """List the metadata's rows for this audio file that have dumped content, each with that content's file."""
        folder = self._folders.get("content")
        return [(row, found) for row in self.catalogue.rows_of(path) if folder and (found := row.find(folder))]

    def _dumped_prosody(self, row: Listed) -> np.ndarray | None:
        folder = self._folders.get("prosody")
        return row.dump.read_prosody(path) if folder and (path := row.find(folder)) else None


def _excerpt(content: np.ndarray, clock: FrameClock, start: float, seconds: float) -> tuple[np.ndarray, FrameClock]:
    """Copy the frames (U, D) that cover `seconds` from `start` on, with a clock that counts from `start`."""
    first = min(int(start / clock.period), len(content) - 1)
    frames = np.array(content[first : first + round(seconds / clock.period) + 2])
    return frames, FrameClock(clock.period, clock.first + first * clock.period - start)
