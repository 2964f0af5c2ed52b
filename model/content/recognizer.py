"""Content as the bottleneck of a recogniser that Timbrel has trained."""

from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from pydantic import PrivateAttr

from model.files.tensors import TensorFile
from model.recognizer.stored import FILE_NAMES, StoredEncoder
from model.recognizer.streaming import EncoderStream
from util.audio.core import Audio
from util.config.settings import Place, Settings
from util.errors import TimbrelError

_CHUNK_SECONDS = 30
_ADVICE = f" A trained voice has a copy in its run's folder, {FILE_NAMES}: put that beside its checkpoint."


class RecognizerContentSettings(Settings):
    """A recogniser may train on or be deleted, so each voice keeps a copy of its encoder."""

    type: Literal["recognizer"] = "recognizer"
    name: Place  # a run's folder or a checkpoint
    revision: str | None = None
    _copy: TensorFile | None = PrivateAttr(default=None)  # which is read in place of `name`

    def pinned(self) -> Self:
        return self.model_copy(update={"revision": self.open().revision})

    def kept_in(self, file: TensorFile | None) -> Self:
        settings = self.model_copy()
        settings._copy = file
        return settings

    def open(self) -> StoredEncoder:
        try:
            stored = StoredEncoder.read(Path(self.name)) if self._copy is None else StoredEncoder.of_file(self._copy)
            if self.revision not in (None, stored.revision):
                raise TimbrelError(
                    f"{stored.path} has changed: its revision is {stored.revision}, not {self.revision}."
                )
        except TimbrelError as error:
            lacks_copy = self.revision is not None and self._copy is None
            raise TimbrelError(f"Cannot load the content encoder. {error}{_ADVICE * lacks_copy}") from error
        return stored

    def build(self, device: torch.device) -> "RecognizerEncoder":
        return RecognizerEncoder(self.open(), device)


class RecognizerEncoder:
    """Frames (U, dim), each standardised."""

    def __init__(self, stored: StoredEncoder, device: torch.device) -> None:
        self._network, self._device = stored.network().to(device), device
        self.identity = {"version": 1, "type": "recognizer", "revision": stored.revision}
        self.dim, self.clock = stored.architecture.sizes.bottleneck, self._network.clock

    def __call__(self, audio: Audio) -> np.ndarray:
        rate, stream = self._network.spectrum.sample_rate, EncoderStream(self._network)
        *chunks, last = torch.from_numpy(audio.at_rate(rate)).to(self._device).split(_CHUNK_SECONDS * rate)
        return torch.cat([*map(stream.feed, chunks), stream.feed(last, is_last=True)]).half().cpu().numpy()
