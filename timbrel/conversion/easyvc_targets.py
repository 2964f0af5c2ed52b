"""Conversion to a target that recordings name, as in EasyVC's commands."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from model.speaker.easyvc import EasyVCSpeakerSettings
from model.voice_file import open_voice
from timbrel.conversion.pipeline import Performer, Pipeline
from timbrel.conversion.references import References
from timbrel.conversion.resynthesis import resynthesised
from timbrel.conversion.trained import TrainedModel
from timbrel.easyvc.dump import read_vector
from util.audio import Audio
from util.audio_files import read_audio
from util.devices import choose_device
from util.errors import TimbrelError, name_few
from util.extractor import PITCH, VOICED
from util.log import log
from util.paths import user_path
from util.pitch import PitchRange

_REMEMBERED = 1024  # an eval list names the same references again and again


class ReferenceConverter:
    """Without a speaker encoder, a reference must have a dumped vector, or be by a speaker of the voice."""

    def __init__(self, voice: Path, device: str) -> None:
        where, stored = choose_device(device), open_voice(user_path(voice))
        log.info(f"Using {stored.path}, from step {stored.steps}.")
        self._model = TrainedModel(stored, where)
        self._analyser, self._voice = self._model.analyser, self._model.voice
        self._prosody_of = lru_cache(_REMEMBERED)(self._analyser.prosody_of)
        self._performer = lru_cache(_REMEMBERED)(self._performer_for)

    def convert(self, source: Path, references: Sequence[Path], output: Path) -> float:
        """The pitch moves into the range of all the references. Returns the source's length in seconds."""
        pipeline = Pipeline(self._analyser, self._performer(tuple(references)))
        pipeline.to_file(given := self._analyser.open(source), output)
        return given.source.seconds

    def resynthesised(self, source: Path) -> Audio:
        row = self._analyser.open(source).row
        audio = read_audio(source, row.recording.span if row else None)
        return resynthesised(audio, self._voice.settings, self._voice.vocoder)

    def _performer_for(self, references: Sequence[Path]) -> Performer:
        for path in references:
            if not path.is_file():
                raise TimbrelError(f"There is no target file {path}. Check its path.")
        settings = self._voice.settings.speaker
        if settings.takes_references:
            return self._model.as_references(References(references, self._analyser), retrieval=0)
        pitch = PitchRange.measure(one[one[:, VOICED] > 0, PITCH] for one in map(self._prosody_of, references))
        if isinstance(settings, EasyVCSpeakerSettings):
            return self._model.performer(
                0, np.mean([self._vector(path, settings) for path in references], axis=0), pitch
            )
        names = {self._name(path) for path in references}
        if len(names) > 1:
            raise TimbrelError(f"The target files are by several speakers: {name_few(names)}. Give those of one.")
        return self._model.performer(self._voice.speaker_index(names.pop()), None, pitch)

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
            if name in self._model.speakers:
                return name
        raise TimbrelError(
            f"This voice converts only to the speakers it was trained on ({name_few(self._model.speakers)}), and "
            f"neither the metadata nor a folder's name gives the target {path} to one of them. Give a file of theirs."
        )
