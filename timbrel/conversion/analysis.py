"""What a voice is told about a source: computed, or read from an EasyVC dump where the source is in one."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dataset.extraction import extract
from model.content.easyvc import EasyVCContentSettings, dumped_clock
from model.settings import ModelSettings
from timbrel.easyvc.catalogue import Catalogue, Listed
from timbrel.easyvc.dump import content_period, read_content, with_length
from timbrel.easyvc.features import SLACK_SECONDS, dump_folders
from util.audio import Audio
from util.audio_files import UnreadableAudioError, read_audio
from util.clock import FrameClock
from util.extractor import Features


@dataclass(frozen=True)
class Source:
    audio: Audio
    row: Listed | None = None  # where its content is dumped; `audio` is then that row's stretch


class Analyser:
    def __init__(
        self, settings: ModelSettings, config: Mapping[str, Any], content_dim: int, device: torch.device
    ) -> None:
        self.catalogue = Catalogue(config)
        self._settings, self._content_dim = settings, content_dim
        self._prosody = settings.prosody.build(settings.spectrum)
        content, easyvc = settings.content, self.catalogue.settings
        self._is_easyvc = isinstance(content, EasyVCContentSettings)
        self._folders = dump_folders(settings, easyvc) if easyvc and self._is_easyvc else {}
        is_lacking = isinstance(content, EasyVCContentSettings) and not content.is_computable
        self._content = None if is_lacking else content.build(device)

    def read(self, path: Path) -> Source:
        folder = self._folders.get("content")
        rows = [row for row in self.catalogue.rows_of(path) if row.find(folder)] if folder else []
        if len({row.recording.span for row in rows}) == 1:
            return Source(read_audio(path, rows[0].recording.span), rows[0])
        audio = read_audio(path)  # first, so that a missing or damaged file is called that
        if self._content is None:
            problem = "is dumped in several stretches" if rows else f"is not among {self.catalogue.describe()}"
            raise UnreadableAudioError(
                path,
                f"Timbrel lacks the encoder {folder}, so this model converts dumped items only, and this file "
                f"{problem}. Dump it as one item with EasyVC, or train with another encoder",
            )
        return Source(audio)

    def features(self, source: Source) -> tuple[Features, FrameClock]:
        """The "content" with its clock, and the "prosody"."""
        audio, row = source.audio, source.row
        if row is not None and (path := row.find(self._folders["content"])):
            content = read_content(path, self._content_dim)
            clock = dumped_clock(content_period(len(content), audio.seconds))
            if abs(len(content) * clock.period - audio.seconds) > SLACK_SECONDS:
                raise UnreadableAudioError(path, f"it is not as long as {row.recording.path}. Dump it again")
        else:
            assert self._content is not None  # `read` has refused the source otherwise
            # EasyVC's encoders hear a recording at its own level.
            content = self._content(audio) if self._is_easyvc else extract(audio, {"content": self._content})["content"]
            clock = self._content.clock
        spectrum, prosody = self._settings.spectrum, self._dumped_prosody(row)
        frames = spectrum.frame_count(audio.length_at(spectrum.sample_rate))
        prosody = self._computed_prosody(audio) if prosody is None else with_length(prosody, frames)
        return {"content": content, "prosody": prosody}, clock

    def prosody_of(self, path: Path) -> np.ndarray:
        """Frames (T, 3) of a reference."""
        dumped = (self._dumped_prosody(row) for row in self.catalogue.rows_of(path))
        found = [prosody for prosody in dumped if prosody is not None]
        return np.concatenate(found) if found else self._computed_prosody(read_audio(path))

    def _dumped_prosody(self, row: Listed | None) -> np.ndarray | None:
        folder = self._folders.get("prosody")
        return row.dump.read_prosody(path) if row and folder and (path := row.find(folder)) else None

    def _computed_prosody(self, audio: Audio) -> np.ndarray:
        return extract(audio, {"prosody": self._prosody})["prosody"]
