"""EasyVC's conversion commands: targets named by their recordings, and eval lists."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from statistics import fmean

import numpy as np

from model.speaker.easyvc import EasyVCSpeakerSettings
from model.stored import open_voice
from timbrel.conversion.analysis.dumps import DumpExtractor
from timbrel.conversion.models.trained import TrainedModel, copy_synthesis
from timbrel.conversion.pipeline import Pipeline
from timbrel.conversion.synthesis import Synthesizer
from timbrel.easyvc.catalogue import Catalogue
from timbrel.easyvc.dump import read_vector
from timbrel.easyvc.eval_list import Conversion
from util.audio.core import Audio
from util.audio.features import PITCH, VOICED
from util.audio.pitch import PitchRange
from util.audio.writer import write_audio
from util.devices import choose_device
from util.errors import TimbrelError, name_few
from util.files import clear_partial_files, file_identity, user_path
from util.log import log, with_progress
from util.text import nfc

_REMEMBERED = 1024  # an eval list names the same references again and again


class ReferenceConverter:
    """Converts to the speaker of some reference files, as EasyVC does.

    Without a speaker encoder, a reference must have a dumped embedding, or be by a speaker of the voice.
    """

    def __init__(self, voice: Path, device: str) -> None:
        where, stored = choose_device(device), open_voice(user_path(voice))
        log.info(f"Using {stored.path}, from step {stored.steps}.")
        self._model = TrainedModel.load(stored, where)
        extractor = self._model.extractor
        self._catalogue = (
            extractor.catalogue if isinstance(extractor, DumpExtractor) else Catalogue(stored.config or {})
        )
        self._prosody_of = lru_cache(_REMEMBERED)(extractor.prosody_of)
        self._synthesizer = lru_cache(_REMEMBERED)(self._synthesizer_for)

    def convert(self, source: Path, references: Sequence[Path], output: Path) -> float:
        """Convert a file into the F0 range of all the references, and return the source's length in seconds."""
        pipeline = Pipeline.of(self._synthesizer(tuple(references)), overwrite=True)
        pipeline.check(source, output)
        pipeline.to_file(opened := pipeline.open(source), output)
        return opened.seconds

    def copy_synthesis(self, source: Path) -> Audio:
        opened, voice = self._model.extractor.open(source), self._model.voice
        (audio,) = opened.read([(0, opened.length)])
        return copy_synthesis(audio, voice.settings, voice.vocoder)

    def _synthesizer_for(self, references: Sequence[Path]) -> Synthesizer:
        for path in references:
            if not path.is_file():
                raise TimbrelError(f"There is no target file {path}. Check its path.")
        settings = self._model.voice.settings.speaker
        if settings.takes_references:
            return self._model.as_references(references, retrieval=None)
        pitch = PitchRange.measure(one[one[:, VOICED] > 0, PITCH] for one in map(self._prosody_of, references))
        if isinstance(settings, EasyVCSpeakerSettings):
            return self._model.synthesizer(
                0, np.mean([self._vector(path, settings) for path in references], axis=0), pitch
            )
        names = {self._name(path) for path in references}
        if len(names) > 1:
            raise TimbrelError(f"The target files are by several speakers: {name_few(names)}. Give those of one.")
        return replace(self._model.as_speakers(names.pop(), retrieval=None), pitch_range=pitch)

    def _vector(self, path: Path, settings: EasyVCSpeakerSettings) -> np.ndarray:
        for row in self._catalogue.rows_of(path):
            if dumped := row.find(settings.name):
                return read_vector(dumped, settings.dim)
        raise TimbrelError(
            f"Timbrel lacks the speaker encoder {settings.name}, and the target {path} is not among "
            f"{self._catalogue.describe()}.",
            "Dump its embedding with EasyVC, or name a speaker with timbrel convert --speaker.",
        )

    def _name(self, path: Path) -> str:
        listed = [row.recording.speaker for row in self._catalogue.rows_of(path)]
        for name in listed or [nfc(folder.name) for folder in path.absolute().parents]:
            if name in self._model.speakers:
                return name
        raise TimbrelError(
            f"This voice converts only to the speakers it was trained on ({name_few(self._model.speakers)}), and "
            f"neither the metadata nor a folder's name gives the target {path} to one of them. Give a file of theirs."
        )


def convert_listed(
    converter: ReferenceConverter, conversions: Sequence[Conversion], folder: Path, one_shot: bool, resynthesise: bool
) -> None:
    """Convert each entry of an eval list into `folder`. With `one_shot`, only an entry's first target counts."""
    inputs = set(map(file_identity, {path for entry in conversions for path in (entry.source, *entry.targets)}))
    for entry in conversions:
        for output in (folder / f"{entry.id}_{end}.wav" for end in ("gen", "resyn")[: 1 + resynthesise]):
            if file_identity(output) in inputs:
                raise TimbrelError(f"{output} is one of the list's inputs. Choose another --infer_dataset.")
    clear_partial_files(folder)
    factors = []
    for entry in with_progress(conversions, "Converting"):
        began = time.perf_counter()
        try:
            targets = entry.targets[:1] if one_shot else entry.targets
            seconds = converter.convert(entry.source, targets, folder / f"{entry.id}_gen.wav")
        except TimbrelError as error:
            log.warning(f"Skipping {entry.id}. {error}")
            continue
        factors.append((time.perf_counter() - began) / seconds)
        if resynthesise:
            write_audio(folder / f"{entry.id}_resyn.wav", converter.copy_synthesis(entry.source))
    if factors:
        log.info(f"Wrote {len(factors)} conversions to {folder}. Mean real-time factor: {fmean(factors):.3f}")
    if failures := len(conversions) - len(factors):
        raise TimbrelError(f"{failures} of {len(conversions)} entries could not be converted, for the reasons above.")
