"""Preparing a corpus from an empty cache, against a plain loop over its files. Each starts in a new process."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.harness.job import Job
from benchmarks.harness.plain_encoder import PlainEncoder
from benchmarks.harness.table import heading, row
from dataset.corpus import Corpus
from dataset.layouts import find_recordings
from timbrel.training.config.settings import RunSettings
from timbrel.training.data.prepare import build_extractors
from util.audio.core import SPEECH_LEVEL, Audio
from util.audio.reader import read_audio
from util.log import silenced
from util.process.isolation import in_own_process


def run(job: Job) -> None:
    settings, plain = job.settings("flow"), job.folder / "plain"
    paths = [recording.path for recording in find_recordings(job.data)]
    if Path(settings.dump_dir).exists():  # an earlier stage has filled it
        settings = job.settings("flow", f"dump_dir={job.folder / 'empty'}")
    began = time.perf_counter()
    in_own_process(partial(_prepare_plainly, settings, paths, plain, job.device))
    between = time.perf_counter()
    corpus = in_own_process(partial(_prepare, job, settings))
    usual, ours = between - began, time.perf_counter() - between

    items = [item for some in corpus.items.values() for item in some]
    minutes, numbers = sum(map(corpus.minutes, corpus.items)), {path: number for number, path in enumerate(paths)}
    difference = max(
        np.abs(np.load(plain / f"{numbers[item.recording.path]}.npz")["content"] - content).mean()
        for item in items
        if item.cut_from is None
        for content in corpus.store.read(item.audio_hash, ["content"]).values()
    )
    title = f"Preparing {len(paths)} files, {minutes:.1f} minutes."
    heading(
        f"{title} A file's content differs by a mean of {difference:.1g} at most.",
        "Way",
        "Seconds",
        "Times real time",
        "Speed-up",
    )
    row("The whole encoder, file by file", usual, 60 * minutes / usual, 1)
    row("Timbrel, with its checks", ours, 60 * minutes / ours, usual / ours)


def _prepare(job: Job, settings: RunSettings) -> Corpus:
    with silenced():
        return job.prepared(settings)


def _prepare_plainly(settings: RunSettings, paths: list[Path], folder: Path, device: torch.device) -> None:
    extractors: dict[str, Callable[[Audio], np.ndarray]] = {**build_extractors(settings, device).by_name}
    extractors["content"] = PlainEncoder(settings.content, device, whole=True)
    folder.mkdir()
    for number, path in enumerate(paths):
        audio = read_audio(path).at_level(SPEECH_LEVEL)
        np.savez(folder / f"{number}.npz", allow_pickle=False, **{name: one(audio) for name, one in extractors.items()})
