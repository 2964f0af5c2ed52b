"""The rows of a report. Each is made once and then kept in the folder, so that an interrupted command can go on."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Literal

from timbrel.evaluation.candidate import Candidate
from timbrel.evaluation.folder import KNN, SOURCE, TARGET, VOCODER, ReportFolder, unique_name
from timbrel.evaluation.rendering import Cost, Renderer
from timbrel.evaluation.scoring import Scorer, Scores
from util.atomic import write_bytes
from util.isolation import in_own_process
from util.log import log
from util.seeds import derive_seed

Kind = Literal["voice", "source", "target", "vocoder", "knn"]
_SCORING_VERSION = 2  # raise it when a measure changes, and kept scores are made anew


@dataclass(frozen=True)
class System:
    name: str
    kind: Kind
    description: str
    voice: Candidate  # for a reference row, the one whose encoder, vocoder and pitch ranges it uses
    render: Callable[[], Cost]
    ceiling: str | None = None  # the row of a voice's vocoder, if it has one

    @property
    def made_from(self) -> str:
        return TARGET if self.kind in ("target", "vocoder") else SOURCE


@dataclass(frozen=True)
class Result:
    system: System
    scores: list[Scores]
    peak_memory_bytes: int | None
    peak_gpu_bytes: int | None


def list_systems(voices: Sequence[Candidate], renderer: Renderer) -> list[System]:
    """Real speech first, since the rest is made from it. Each kind of vocoder among the voices gets a row."""
    first = voices[0]
    systems = [
        System(SOURCE, "source", "Unconverted", first, partial(renderer.real_speech, SOURCE)),
        System(TARGET, "target", "Their real speech", first, partial(renderer.real_speech, TARGET)),
    ]
    ceilings: dict[str, System] = {}
    for voice in [voice for voice in voices if voice.uses_vocoder] or [first]:
        if voice.vocoder not in ceilings:
            taken = [one.name for one in voices] + [one.name for one in ceilings.values()]
            name = unique_name(VOCODER, taken, reference=True)
            description = "Real, vocoded: the ceiling" + (f" of {voice.name}" if ceilings else "")
            render = partial(renderer.vocoded, name, voice)
            ceilings[voice.vocoder] = System(name, "vocoder", description, voice, render)
    for voice in voices:
        ceiling = ceilings[voice.vocoder].name if voice.uses_vocoder else None
        render = partial(in_own_process, partial(renderer.converted, voice))
        systems.append(System(voice.name, "voice", voice.description, voice, render, ceiling))
    render = partial(in_own_process, partial(renderer.nearest_neighbours, KNN, first))
    return [*systems, *ceilings.values(), System(KNN, "knn", "Untrained: the floor", first, render)]


def obtain(system: System, scorer: Scorer, folder: ReportFolder, terms: str) -> Result:
    """`terms` stands for all that the systems share: the protocol, the judges, the device and the seed."""
    voice = system.voice
    if system.kind == "voice":
        own = f"{voice.digest} {voice.settings.decoder_params} {voice.retrieval}"
    else:
        parts = voice.settings.model_dump(include={"spectrum", "content", "prosody"})
        own = f"{parts} {voice.statistics.pitch_ranges}"
    vocoder = "" if system.kind in ("source", "target") else voice.vocoder
    fingerprint = f"{derive_seed(_SCORING_VERSION, terms, system.kind, own, vocoder):x}"
    if (kept := _kept(system, folder, fingerprint)) is not None:
        log.info(f"{system.name} is scored already.")
        return kept
    log.info(f"Scoring {system.name}.")
    folder.clear(system.name)
    path = folder.scores(system.name)
    path.parent.mkdir(exist_ok=True)
    write_bytes(path, b"{}")  # so that the audio of an interrupted attempt is known as the report's own
    cost = system.render()
    scores = scorer.score(system.name, system.made_from, voice, cost.seconds)
    memory = [cost.peak_memory_bytes, cost.peak_gpu_bytes]
    record = {"fingerprint": fingerprint, "memory": memory, "scores": list(map(asdict, scores))}
    write_bytes(path, json.dumps(record).encode())
    return Result(system, scores, cost.peak_memory_bytes, cost.peak_gpu_bytes)


def _kept(system: System, folder: ReportFolder, fingerprint: str) -> Result | None:
    try:
        record = json.loads(folder.scores(system.name).read_bytes())
        if record["fingerprint"] != fingerprint:
            return None
        result = Result(system, [Scores(**scores) for scores in record["scores"]], *record["memory"])
    except (OSError, ValueError, KeyError, TypeError):
        return None
    return result if all(folder.audio(system.name, scores.pair).is_file() for scores in result.scores) else None
