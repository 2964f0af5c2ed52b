"""Converting from file to file with each compact decoder, by stage, against the content encoder alone."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import timbrel
from benchmarks.harness.job import Job
from benchmarks.harness.plain_encoder import PlainEncoder
from benchmarks.harness.table import heading, row
from model.vocoder.griffin_lim import GriffinLim
from model.voice import Voice
from timbrel.conversion.analysis.features import FeatureExtractor
from util.audio.reader import read_audio

_ROUNDS = 2
_STAGES = {
    "Content": (FeatureExtractor, "content"),
    "Pitch": (FeatureExtractor, "prosody"),
    "Decoder": (Voice, "synthesize"),
    "Vocoder": (GriffinLim, "__call__"),
}


def run(job: Job) -> None:
    paths = job.some_files()
    audios = {path: read_audio(path) for path in paths}
    length, content = sum(audio.seconds for audio in audios.values()), job.settings("flow").content

    def encoding(whole: bool) -> float:
        encoder = PlainEncoder(content, job.device, whole)
        return _timed(lambda path: encoder(audios[path]), paths)["Total"]

    whole, cut = encoding(whole=True), encoding(whole=False)
    heading(
        f"Converting {len(paths)} files, in milliseconds a second of audio. The plain encoder takes "
        f"{1000 * whole / length:.3g} whole, and {1000 * cut / length:.3g} up to the layer that is used.",
        *("Decoder", *_STAGES, "The rest", "Total", "Times the whole encoder", "Times real time"),
    )
    for decoder in job.decoders:
        seconds = _converting(job, decoder, paths)
        stages, total = [seconds[stage] for stage in _STAGES], seconds["Total"]
        row(
            decoder,
            *(1000 * one / length for one in (*stages, total - sum(stages), total)),
            total / whole,
            length / total,
        )


def _converting(job: Job, decoder: str, paths: list[Path]) -> dict[str, float]:
    voice = job.barely_trained(decoder)
    converter, output = timbrel.Converter(voice, device=job.device.type), job.folder / "converted.wav"
    return _timed(lambda path: converter.convert(path, output, speaker=converter.speakers[0], overwrite=True), paths)


def _timed(work: Callable[[Path], object], paths: list[Path]) -> dict[str, float]:
    """Seconds by stage, of the quickest round over the files."""
    work(paths[0])
    rounds = []
    for _ in range(_ROUNDS):
        with _watching() as seconds:
            began = time.perf_counter()
            for path in paths:
                work(path)
            seconds["Total"] = time.perf_counter() - began
        rounds.append(seconds)
    return min(rounds, key=lambda seconds: seconds["Total"])


@contextmanager
def _watching() -> Iterator[dict[str, float]]:
    """On a GPU, what the decoder has only queued counts for the stage after it."""
    seconds: dict[str, float] = defaultdict(float)

    def watched(stage: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            began = time.perf_counter()
            try:
                return method(*arguments)
            finally:
                seconds[stage] += time.perf_counter() - began

        return call

    with ExitStack() as stack:
        for stage, (owner, name) in _STAGES.items():
            stack.enter_context(patch.object(owner, name, watched(stage, getattr(owner, name))))
        yield seconds
