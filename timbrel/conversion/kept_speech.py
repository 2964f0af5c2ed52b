"""What a voice has kept of its speakers' training speech, for retrieval."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from model.files.frames import FILE_NAME, Frames, frames_in
from model.files.tensors import damaged
from model.stored import StoredVoice
from timbrel.conversion.pipeline import Script
from util.clock import FrameClock
from util.errors import TimbrelError

_SCRIPT_FRAMES = 400


class NoFramesError(TimbrelError):
    pass


class KeptSpeech:
    def __init__(self, stored: StoredVoice, speaker: int) -> None:
        self._spectrum, file = stored.settings.spectrum, stored.frames
        self._frames: Frames = {} if file is None else frames_in(file, speaker)
        content = self._frames.get("content")
        if file is None or content is None or content.shape[1:] != (stored.statistics.content_dim,) or not len(content):
            raise NoFramesError(
                f"Retrieval needs frames of {stored.statistics.speakers[speaker]}, and {stored.path} comes without "
                f"them. A run keeps those of its data in {FILE_NAME}. Give the run's folder, or --retrieval 0."
            )
        self.content, self.has_spectra = content, "mel" in self._frames
        if self.has_spectra and not self._is_whole():
            raise damaged(file.path)

    def said(self) -> Iterator[tuple[Script, Tensor]]:
        """Stretches of it, each with its log-mel (T, n_mels)."""
        content, (period, first) = self.content.numpy(), self._frames["clock"].tolist()
        for start in range(0, len(self._frames["mel"]), _SCRIPT_FRAMES):
            prosody, mel = (self._frames[name][start : start + _SCRIPT_FRAMES].float() for name in ("prosody", "mel"))
            clock = FrameClock(period, first - start * self._spectrum.clock.period)
            yield Script(content, clock, prosody.numpy(), np.ones(len(mel), bool), start), mel

    def _is_whole(self) -> bool:
        count = max(1, self._frames["mel"].numel() // self._spectrum.n_mels)
        expected = {"clock": (2,), "prosody": (count, 3), "mel": (count, self._spectrum.n_mels)}
        fits = all(name in self._frames and self._frames[name].shape == shape for name, shape in expected.items())
        return fits and bool(self._frames["clock"].isfinite().all() and self._frames["clock"][0] > 0)
