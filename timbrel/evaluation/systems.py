"""The rows of a report and their audio. Each is kept in the folder, so that an interrupted command can go on."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Literal

import torch

from dataset.cache.hashing import hash_file
from dataset.recordings import Recording
from timbrel.conversion.analysis.sources import AudioLike
from timbrel.conversion.models.trained import TrainedModel, copy_synthesis
from timbrel.conversion.pipeline import Pipeline
from timbrel.conversion.synthesis import Synthesizer
from timbrel.evaluation.candidate import Candidate
from timbrel.evaluation.external import read_output
from timbrel.evaluation.folder import KNN, SOURCE, TARGET, VOCODER, ReportFolder, unique_name
from timbrel.evaluation.knn import NearestModel
from timbrel.evaluation.scoring import Scorer
from timbrel.evaluation.testset.clips import REFERENCE_SECONDS, read_clip, speech_up_to
from timbrel.evaluation.testset.protocol import Pair, Protocol
from timbrel.evaluation.utterance import Scores
from util.audio.reader import read_audio
from util.audio.writer import write_audio
from util.errors import TimbrelError
from util.files import write_bytes
from util.log import log, with_progress
from util.process.isolation import in_own_process, peak_resident_bytes
from util.seeds import derive_seed

Kind = Literal["voice", "external", "source", "target", "vocoder", "knn"]
RANKED: tuple[Kind, ...] = ("voice", "external")
_SCORING_VERSION = 4  # raise it when a metric or the conversion changes, so that stored scores are computed again


@dataclass(frozen=True)
class Cost:
    """What it took to make a system's audio. It is known only for what Timbrel converts itself."""

    seconds: dict[int, float] = field(default_factory=dict)  # of work, by pair
    memory: tuple[int | None, int | None] = (None, None)  # the peak bytes of the process and of the GPU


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

    def copied(self, name: str, files: Mapping[int, Path]) -> Cost:
        for pair in self.protocol.pairs:
            audio = read_output(files[pair.number], pair)
            write_audio(self.folder.audio(name, pair.number), audio.at_level(audio.level()))
        return Cost()

    def vocoded(self, name: str, voice: Candidate) -> Cost:
        vocoder = voice.open().voice().vocoder_on(self.device)
        for pair in self.protocol.pairs:
            if pair.real is not None:
                real = read_audio(self.folder.audio(TARGET, pair.number))
                write_audio(self.folder.audio(name, pair.number), copy_synthesis(real, voice.settings, vocoder))
        return Cost()

    def converted(self, voice: Candidate) -> Cost:
        model, retrieval = TrainedModel.load(voice.open(), self.device), voice.retrieval

        def synthesizer(target: str) -> Synthesizer:
            if target not in self.protocol.prompts:
                return model.as_speakers(target, retrieval)
            return model.as_references(_references(self.protocol.prompts[target]), retrieval)

        return self._timed(voice.name, synthesizer, self.protocol.pairs)

    def nearest_neighbours(self, name: str, voice: Candidate) -> Cost:
        """Write the kNN baseline, which uses the voice's own encoder and vocoder."""
        model = NearestModel(voice.settings, voice.open().voice().vocoder_on(self.device), self.device)
        speech = {**self.protocol.references, **self.protocol.prompts}
        if not (pairs := [pair for pair in self.protocol.pairs if any(speech_up_to(1, speech[pair.target]))]):
            raise TimbrelError("It needs recordings of the targets.", "Give them with --data.", "data")

        def synthesizer(target: str) -> Synthesizer:
            return model.as_references(_references(speech[target]))

        return self._timed(name, synthesizer, pairs)

    def _timed(self, name: str, synthesizer: Callable[[str], Synthesizer], pairs: Sequence[Pair]) -> Cost:
        """Convert each pair's source as `Converter` does. Setting the model to a target is not timed."""
        pairs, seconds = sorted(pairs, key=lambda pair: pair.target), {}
        synthesizer = lru_cache(1)(synthesizer)
        for pair in with_progress([pairs[0], *pairs], f"Converting with {name}"):  # the first only warms up
            pipeline = Pipeline.of(synthesizer(pair.target), seed=self.seed, overwrite=True)
            began = time.perf_counter()
            source = pipeline.open(self.folder.audio(SOURCE, pair.number))
            pipeline.to_file(source, self.folder.audio(name, pair.number))
            seconds[pair.number] = time.perf_counter() - began
        on_gpu = torch.cuda.max_memory_allocated(self.device) if self.device.type == "cuda" else None
        return Cost(seconds, (peak_resident_bytes(), on_gpu))


def _references(recordings: Sequence[Recording]) -> list[AudioLike]:
    return [(one.samples, one.rate) for _, one in speech_up_to(REFERENCE_SECONDS, recordings)]


@dataclass(frozen=True)
class System:
    """Something whose audio is scored: a voice, another tool's output, or a reference such as the real speech."""

    name: str
    kind: Kind
    description: str
    voice: Candidate | None  # for a reference, the voice whose encoder, vocoder and F0 ranges it uses
    render: Callable[[], Cost]
    vocoder_row: str | None = None  # copy synthesis by a voice's vocoder, if it has one
    digest: str = ""  # of a voice's file, or of another tool's audio

    @property
    def made_from(self) -> str:
        return TARGET if self.kind in ("target", "vocoder") else SOURCE


@dataclass(frozen=True)
class Result:
    system: System
    scores: list[Scores]
    peak_memory_bytes: int | None
    peak_gpu_bytes: int | None


@dataclass(frozen=True)
class Row:
    """A line of the report: one system, or the same config trained with several seeds."""

    name: str
    results: dict[int, Result]  # by the place of the seed

    @property
    def first(self) -> Result:
        """The result of the first seed, whose audio the report plays."""
        return next(iter(self.results.values()))

    @property
    def kind(self) -> Kind:
        return self.first.system.kind

    @property
    def voices(self) -> list[Candidate]:
        return [voice for one in self.results.values() if (voice := one.system.voice) and self.kind == "voice"]


def rows_of(results: Sequence[Result]) -> list[Row]:
    rows: dict[str, Row] = {}
    for result in results:
        voice = result.system.voice if result.system.kind == "voice" else None
        name, place = (voice.row, voice.replicate) if voice else (result.system.name, 0)
        rows.setdefault(name, Row(name, {})).results[place] = result
    return list(rows.values())


def list_systems(
    voices: Sequence[Candidate], external: Mapping[str, Mapping[int, Path]], renderer: Renderer
) -> list[System]:
    """List the systems, with real speech first since the rest is made from it. Each distinct vocoder gets a row."""
    first = next(iter(voices), None)
    systems = [
        System(SOURCE, "source", "Unconverted", first, partial(renderer.real_speech, SOURCE)),
        System(TARGET, "target", "Ground truth", first, partial(renderer.real_speech, TARGET)),
    ]
    vocoder_rows: dict[str, System] = {}
    for voice in [voice for voice in voices if voice.uses_vocoder] or voices[:1]:
        if voice.vocoder not in vocoder_rows:
            taken = [*external, *(one.name for one in voices), *(one.name for one in vocoder_rows.values())]
            name = unique_name(VOCODER, taken, reference=True)
            description = "Copy synthesis" + (f" with the vocoder of {voice.name}" if vocoder_rows else "")
            render = partial(renderer.vocoded, name, voice)
            vocoder_rows[voice.vocoder] = System(name, "vocoder", description, voice, render)
    for voice in voices:
        vocoder_row = vocoder_rows[voice.vocoder].name if voice.uses_vocoder else None
        render = partial(in_own_process, partial(renderer.converted, voice))
        systems.append(System(voice.name, "voice", voice.description, voice, render, vocoder_row, voice.digest))
    for name, files in external.items():
        digest = f"{derive_seed(*(hash_file(files[number]) for number in sorted(files))):x}"
        render = partial(renderer.copied, name, files)
        systems.append(System(name, "external", "Another tool's audio", first, render, digest=digest))
    if first is None:
        return systems
    render = partial(in_own_process, partial(renderer.nearest_neighbours, KNN, first))
    return [*systems, *vocoder_rows.values(), System(KNN, "knn", "Untrained baseline", first, render)]


def obtain(system: System, scorer: Scorer, terms: str) -> Result:
    """Render and score a system, unless the folder already holds its scores under the same conditions.

    `terms` is a fingerprint of what all systems share: the protocol, the evaluation models, the device and the seed.
    """
    voice, folder = system.voice, scorer.folder
    if voice is None:
        own = ""
    elif system.kind == "voice":
        own = f"{voice.settings.decoder_params} {voice.retrieval}"
    else:
        parts = voice.settings.model_dump(include={"spectrum", "content", "prosody"})
        own = f"{parts} {voice.statistics.pitch_ranges}"
    vocoder = "" if voice is None or system.kind in ("source", "target", "external") else voice.vocoder
    fingerprint = f"{derive_seed(_SCORING_VERSION, terms, system.kind, system.digest, own, vocoder):x}"
    if (kept := _stored_result(system, folder, fingerprint)) is not None:
        log.info(f"{system.name} is scored already.")
        return kept
    log.info(f"Scoring {system.name}.")
    folder.clear(system.name)
    path = folder.scores(system.name)
    path.parent.mkdir(exist_ok=True)
    write_bytes(path, b"{}")  # so that the audio of an interrupted attempt is known as the report's own
    cost = system.render()
    scores = scorer.score(system.name, system.made_from, voice, cost.seconds)
    record = {"fingerprint": fingerprint, "memory": cost.memory, "scores": list(map(asdict, scores))}
    write_bytes(path, json.dumps(record).encode())
    return Result(system, scores, *cost.memory)


def _stored_result(system: System, folder: ReportFolder, fingerprint: str) -> Result | None:
    try:
        record = json.loads(folder.scores(system.name).read_bytes())
        if record["fingerprint"] != fingerprint:
            return None
        result = Result(system, [Scores(**scores) for scores in record["scores"]], *record["memory"])
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return result if all(folder.audio(system.name, scores.pair).is_file() for scores in result.scores) else None
