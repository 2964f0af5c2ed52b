"""What a voice is told about a source: computed, or read from an EasyVC dump where the source is in one."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dataset.extraction import extract
from model.content.easyvc import EasyVCContentSettings, dumped_clock
from model.settings import ModelSettings
from timbrel.conversion.pieces import Piece
from timbrel.conversion.sources import AudioLike, Source
from timbrel.easyvc.catalogue import Catalogue, Listed
from timbrel.easyvc.dump import content_period, read_content, with_length
from timbrel.easyvc.features import SLACK_SECONDS, dump_folders
from util.audio import Audio
from util.audio_files import UnreadableAudioError, read_audio
from util.audio_reader import Span
from util.clock import FrameClock
from util.errors import TimbrelError
from util.paths import user_path


@dataclass(frozen=True)
class Input:
    source: Source
    row: Listed | None = None  # where its content is dumped; `source` is then that row's stretch


class Analyser:
    def __init__(
        self, settings: ModelSettings, config: Mapping[str, Any], content_dim: int | None, device: torch.device
    ) -> None:
        self.catalogue = Catalogue(config)
        self.spectrum, self._content_dim = settings.spectrum, content_dim
        self._prosody = settings.prosody.build(settings.spectrum)
        content, easyvc = settings.content, self.catalogue.settings
        self._is_easyvc = isinstance(content, EasyVCContentSettings)
        self._folders = dump_folders(settings, easyvc) if easyvc and self._is_easyvc else {}
        is_lacking = isinstance(content, EasyVCContentSettings) and not content.is_computable
        self.encoder = None if is_lacking else content.build(device)
        if self.encoder is not None and content_dim not in (None, self.encoder.dim):
            raise TimbrelError(
                f"This voice takes {content_dim} numbers a frame, but its content encoder gives {self.encoder.dim}. "
                "Use the encoder that it was trained with."
            )

    def open(self, path: Path, span: Span = None) -> Input:
        folder = self._folders.get("content")
        rows = [row for row in self.catalogue.rows_of(path) if row.find(folder)] if folder else []
        rows = [row for row in rows if span in (None, row.recording.span)]
        if len({row.recording.span for row in rows}) == 1:
            return Input(Source.of_file(path, rows[0].recording.span), rows[0])
        return self._computable(Source.of_file(path, span), bool(rows))  # a missing or damaged file is called that

    def open_any(self, given: AudioLike) -> Input:
        if isinstance(given, str | os.PathLike):
            return self.open(user_path(given))
        return self._computable(Source.of_samples(given))

    def content(self, given: Input, audio: Audio, start: float) -> tuple[np.ndarray, FrameClock]:
        """Frames (U, D) for `audio`, which begins `start` seconds into the input, as their clock does."""
        if given.row is not None and (path := given.row.find(self._folders["content"])):
            content, seconds = read_content(path, self._content_dim), given.source.seconds
            clock = dumped_clock(content_period(len(content), seconds))
            if abs(len(content) * clock.period - seconds) > SLACK_SECONDS:
                raise UnreadableAudioError(path, f"it is not as long as {given.source.path}. Dump it again")
            first = min(int(start / clock.period), len(content) - 1)
            stretch = np.array(content[first : first + round(audio.seconds / clock.period) + 2])
            return stretch, FrameClock(clock.period, clock.first + first * clock.period - start)
        assert self.encoder is not None  # `open` has refused the source otherwise
        # EasyVC's encoders hear a recording at its own level.
        content = self.encoder(audio) if self._is_easyvc else extract(audio, {"content": self.encoder})["content"]
        return content, self.encoder.clock

    def prosody(self, given: Input, audio: Audio, piece: Piece) -> np.ndarray:
        """Frames (T, 3) for `audio`, which is that piece of the input."""
        if (dumped := self._dumped_prosody(given.row)) is not None:
            return with_length(dumped, piece.last)[piece.first :].copy()
        return with_length(self._computed_prosody(audio), piece.frames)

    def prosody_of(self, path: Path) -> np.ndarray:
        """Frames (T, 3) of a reference."""
        dumped = (self._dumped_prosody(row) for row in self.catalogue.rows_of(path))
        found = [prosody for prosody in dumped if prosody is not None]
        return np.concatenate(found) if found else self._computed_prosody(read_audio(path))

    def _computable(self, source: Source, is_dumped_in_parts: bool = False) -> Input:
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

    def _dumped_prosody(self, row: Listed | None) -> np.ndarray | None:
        folder = self._folders.get("prosody")
        return row.dump.read_prosody(path) if row and folder and (path := row.find(folder)) else None

    def _computed_prosody(self, audio: Audio) -> np.ndarray:
        return extract(audio, {"prosody": self._prosody})["prosody"]
