"""Conversion to a target that recordings name, as in EasyVC's commands."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from dataset.extraction import MelExtractor
from model.speaker.easyvc import EasyVCSpeakerSettings
from model.speaker.vectors import FixedVectors
from timbrel.conversion.converter import Converter
from timbrel.easyvc.dump import read_vector
from util.audio import Audio
from util.errors import TimbrelError, name_few
from util.extractor import PITCH, VOICED
from util.pitch import PitchRange

_REMEMBERED_REFERENCES = 1024  # an eval list names the same ones again and again


class ReferenceConverter(Converter):
    """No speaker encoder is at hand, so a reference must have a dumped vector, or be by a speaker of the voice."""

    def __init__(self, voice: Path, device: str) -> None:
        super().__init__(voice, device=device)
        self._prosody_of = lru_cache(_REMEMBERED_REFERENCES)(self._analyser.prosody_of)

    def towards(self, source: Path, references: Sequence[Path]) -> Audio:
        """The pitch moves into the range of all the references."""
        for path in references:
            if not path.is_file():
                raise TimbrelError(f"There is no target file {path}. Check its path.")
        contours = (prosody[prosody[:, VOICED] > 0, PITCH] for prosody in map(self._prosody_of, references))
        with self._speaker_of(references) as speaker:
            return self._convert(self._analyser.read(source), speaker, PitchRange.measure(contours), seed=0)

    def resynthesised(self, source: Path) -> Audio:
        """The source through the model's spectrum and the vocoder alone."""
        audio, spectrum = self._analyser.read(source).audio, self._voice.settings.spectrum
        wave = self._voice.vocoder(torch.from_numpy(MelExtractor(spectrum)(audio))).numpy()
        return Audio(wave[: audio.length_at(spectrum.sample_rate)], spectrum.sample_rate).at_level(audio.level())

    @contextmanager
    def _speaker_of(self, references: Sequence[Path]) -> Iterator[int]:
        settings = self._voice.settings.speaker
        if isinstance(settings, EasyVCSpeakerSettings):
            (table,) = (module for module in self._voice.trainer.modules() if isinstance(module, FixedVectors))
            mean = np.mean([self._vector(path, settings) for path in references], axis=0)
            with table.with_guest(mean.tolist()) as index:
                yield index
            return
        names = {self._name(path) for path in references}
        if len(names) > 1:
            raise TimbrelError(f"The target files are by several speakers: {name_few(names)}. Give those of one.")
        yield self._voice.speaker_index(names.pop())

    def _vector(self, path: Path, settings: EasyVCSpeakerSettings) -> np.ndarray:
        catalogue = self._analyser.catalogue
        for row in catalogue.rows_of(path):
            if dumped := row.find(settings.name):
                return read_vector(dumped, settings.dim)
        raise TimbrelError(
            f"Timbrel lacks the speaker encoder {settings.name}, and the target {path} is not among "
            f"{catalogue.describe()}. Dump its vector with EasyVC, or name a speaker with timbrel convert --speaker."
        )

    def _name(self, path: Path) -> str:
        listed = [row.recording.speaker for row in self._analyser.catalogue.rows_of(path)]
        for name in listed or [folder.name for folder in path.absolute().parents]:
            if name in self.speakers:
                return name
        raise TimbrelError(
            f"This voice converts only to the speakers it was trained on ({name_few(self.speakers)}), and neither the "
            f"metadata nor a folder's name gives the target {path} to one of them. Give a recording of theirs."
        )
