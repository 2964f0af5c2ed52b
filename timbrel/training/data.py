"""Joining a config's extractors to its recordings."""

from collections.abc import Sequence
from pathlib import Path

import torch

from dataset.corpus import Corpus
from dataset.preparation import prepare_corpus
from dataset.recordings import DEMO_CORPUS, Recording, find_recordings
from dataset.sources import find_sources
from dataset.statistics import mel_statistics, pitch_ranges
from model.prosody.swift import SwiftF0Extractor
from model.voice import Statistics
from timbrel.training.settings import RunSettings
from util.log import log


def list_recordings(settings: RunSettings) -> list[Recording]:
    if settings.data is None:
        log.info("No --data given: using the demo corpus, three voices of synthetic speech.")
    if settings.sources is not None:
        find_sources(settings.sources, ())  # a wrong path is refused before any features are extracted
    return find_recordings(DEMO_CORPUS if settings.data is None else Path(settings.data))


def prepare_data(settings: RunSettings, recordings: Sequence[Recording], device: torch.device) -> Corpus:
    wanted = max(settings.valid_previews, settings.valid_conversions if settings.judged_figures else 0)
    return prepare_corpus(
        recordings,
        Path(settings.dump_dir),
        settings.spectrum,
        settings.content.build(device),
        SwiftF0Extractor(settings.prosody, settings.spectrum),
        settings.split,
        lambda speakers: find_sources(settings.sources, speakers)[:wanted],
    )


def measure(corpus: Corpus) -> Statistics:
    mean, deviation = mel_statistics(corpus)
    return Statistics(
        speakers=corpus.speakers,
        pitch_ranges=tuple(pitch_ranges(corpus)),
        content_dim=corpus.content_dim,
        mel_mean=tuple(mean.tolist()),
        mel_deviation=tuple(deviation.tolist()),
    )
