"""A source's features for a voice with one of EasyVC's encoders: read from a dump where the source is in one."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from model.content.easyvc import EasyVCContentSettings, dumped_clock
from model.settings import ModelSettings
from timbrel.conversion.analysis.chunks import ChunkBounds
from timbrel.conversion.analysis.features import FeatureExtractor, Input
from timbrel.conversion.analysis.sources import Source
from timbrel.easyvc.catalogue import Catalogue, Listed
from timbrel.easyvc.dump import content_period, read_content
from timbrel.easyvc.features import SLACK_SECONDS, dump_folders
from util.audio.core import Audio
from util.audio.decoding import UnreadableAudioError
from util.audio.features import ContentEncoder, FrameClock, with_frame_count
from util.audio.reader import Span


@dataclass(frozen=True)
class DumpedInput(Input):
    row: Listed  # `source` is this row's segment
    is_dumped = True


class DumpExtractor(FeatureExtractor):
    def __init__(
        self, settings: ModelSettings, config: Mapping[str, Any], content_dim: int, device: torch.device
    ) -> None:
        super().__init__(settings, content_dim, device)
        self.catalogue, self._content_dim = Catalogue(config), content_dim
        self._folders = dump_folders(settings, self.catalogue.settings) if self.catalogue.settings else {}

    def open(self, path: Path, span: Span = None) -> Input:
        folder = self._folders.get("content")
        rows = [row for row in self.catalogue.rows_of(path) if row.find(folder)] if folder else []
        rows = [row for row in rows if span in (None, row.recording.span)]
        if len({row.recording.span for row in rows}) == 1:
            return DumpedInput(Source.of_file(path, rows[0].recording.span), rows[0])
        return self.computable(Source.of_file(path, span), bool(rows))  # a missing or damaged file is called that

    def content(self, given: Input, audio: Audio, start: float) -> tuple[np.ndarray, FrameClock]:
        if isinstance(given, DumpedInput) and (path := given.row.find(self._folders["content"])):
            content, seconds = read_content(path, self._content_dim), given.source.seconds
            clock = dumped_clock(content_period(len(content), seconds))
            if abs(len(content) * clock.period - seconds) > SLACK_SECONDS:
                raise UnreadableAudioError(path, f"it is not as long as {given.source.path}. Dump it again")
            first = min(int(start / clock.period), len(content) - 1)
            stretch = np.array(content[first : first + round(audio.seconds / clock.period) + 2])
            return stretch, FrameClock(clock.period, clock.first + first * clock.period - start)
        assert self.encoder is not None  # `open` has refused the source otherwise
        return self.encoder(audio), self.encoder.clock  # EasyVC's encoders take a recording at its own level

    def prosody(self, given: Input, audio: Audio, bounds: ChunkBounds) -> np.ndarray:
        if isinstance(given, DumpedInput) and (dumped := self._dumped_prosody(given.row)) is not None:
            return with_frame_count(dumped, bounds.last)[bounds.first :].copy()
        return super().prosody(given, audio, bounds)

    def prosody_of(self, path: Path) -> np.ndarray:
        found = [one for one in map(self._dumped_prosody, self.catalogue.rows_of(path)) if one is not None]
        return np.concatenate(found) if found else super().prosody_of(path)

    def _build_encoder(self, settings: ModelSettings, device: torch.device) -> ContentEncoder | None:
        assert isinstance(settings.content, EasyVCContentSettings)
        return settings.content.build(device) if settings.content.is_computable else None

    def computable(self, source: Source, is_dumped_in_parts: bool = False) -> Input:
        if self.encoder is not None:
            return Input(source)
        problem = (
            "is dumped in several stretches" if is_dumped_in_parts else f"is not among {self.catalogue.describe()}"
        )
        raise UnreadableAudioError(
            source.path,
            f"Timbrel lacks the encoder {self._folders.get('content')}, so this model converts dumped items only, and "
            f"this file {problem}. Dump it as one item with EasyVC, or train with another encoder",
        )

    def _dumped_prosody(self, row: Listed) -> np.ndarray | None:
        folder = self._folders.get("prosody")
        return row.dump.read_prosody(path) if folder and (path := row.find(folder)) else None
