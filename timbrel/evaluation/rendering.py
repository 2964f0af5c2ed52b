"""Making the audio of each row of a report."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import torch

from dataset.recordings import Recording
from timbrel.conversion.analysis import Analyser
from timbrel.conversion.knn import NearestModel
from timbrel.conversion.pipeline import Performer, Pipeline
from timbrel.conversion.references import References
from timbrel.conversion.resynthesis import resynthesised
from timbrel.conversion.trained import TrainedModel
from timbrel.evaluation.candidate import Candidate
from timbrel.evaluation.clips import REFERENCE_SECONDS, read_clip, speech_up_to
from timbrel.evaluation.folder import SOURCE, TARGET, ReportFolder
from timbrel.evaluation.protocol import Pair, Protocol
from util.audio_files import read_audio, write_audio
from util.errors import TimbrelError
from util.isolation import peak_resident_bytes
from util.progress import with_progress


@dataclass(frozen=True)
class Cost:
    seconds: dict[int, float] = field(default_factory=dict)  # of work, by pair
    peak_memory_bytes: int | None = None
    peak_gpu_bytes: int | None = None


@dataclass(frozen=True)
class Renderer:
    """Each method writes one system's files. Those that measure memory are meant for a process of their own."""

    protocol: Protocol
    folder: ReportFolder
    device: torch.device
    seed: int

    def real_speech(self, name: str) -> Cost:
        for pair in self.protocol.pairs:
            if (recording := pair.source if name == SOURCE else pair.real) is not None:
                audio = read_clip(recording)[0]
                write_audio(self.folder.audio(name, pair.number), audio.at_level(audio.level()))  # floats may exceed 1
        return Cost()

    def vocoded(self, name: str, voice: Candidate) -> Cost:
        vocoder = voice.open().voice().vocoder_on(self.device)
        for pair in self.protocol.pairs:
            if pair.real is not None:
                real = read_audio(self.folder.audio(TARGET, pair.number))
                write_audio(self.folder.audio(name, pair.number), resynthesised(real, voice.settings, vocoder))
        return Cost()

    def converted(self, voice: Candidate) -> Cost:
        model, retrieval = TrainedModel(voice.open(), self.device), voice.retrieval

        def performer(target: str) -> Performer:
            if target not in self.protocol.prompts:
                return model.as_speakers(target, retrieval)
            model.check_takes_references()
            return model.as_references(self._references(self.protocol.prompts[target], model.analyser), retrieval)

        return self._timed(voice.name, model.analyser, performer, self.protocol.pairs)

    def nearest_neighbours(self, name: str, voice: Candidate) -> Cost:
        """With the voice's own encoder and vocoder."""
        model = NearestModel.like(voice.settings, voice.open().voice().vocoder_on(self.device), self.device)
        speech = {**self.protocol.references, **self.protocol.prompts}
        if not (pairs := [pair for pair in self.protocol.pairs if any(speech_up_to(1, speech[pair.target]))]):
            raise TimbrelError("It needs recordings of the targets. Give them with --data.")

        def performer(target: str) -> Performer:
            return model.as_references(self._references(speech[target], model.analyser), retrieval=0)

        return self._timed(name, model.analyser, performer, pairs)

    def _references(self, recordings: Sequence[Recording], analyser: Analyser) -> References:
        return References([(one.samples, one.rate) for _, one in speech_up_to(REFERENCE_SECONDS, recordings)], analyser)

    def _timed(
        self, name: str, analyser: Analyser, performer: Callable[[str], Performer], pairs: Sequence[Pair]
    ) -> Cost:
        pairs, seconds = sorted(pairs, key=lambda pair: pair.target), {}
        performer = lru_cache(1)(performer)
        for pair in with_progress([pairs[0], *pairs], f"Converting with {name}"):  # the first only warms up
            pipeline = Pipeline(analyser, performer(pair.target), seed=self.seed)
            began = time.perf_counter()
            pipeline.to_file(
                analyser.open(self.folder.audio(SOURCE, pair.number)), self.folder.audio(name, pair.number)
            )
            seconds[pair.number] = time.perf_counter() - began
        return self._cost(seconds)

    def _cost(self, seconds: dict[int, float]) -> Cost:
        on_gpu = torch.cuda.max_memory_allocated(self.device) if self.device.type == "cuda" else None
        return Cost(seconds, peak_resident_bytes(), on_gpu)
