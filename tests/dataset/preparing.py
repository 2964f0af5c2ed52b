"""Preparing a corpus with the encoder that needs no weights."""

import csv
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from dataset.corpus import Corpus
from dataset.layouts import list_corpus
from dataset.prepare.preparation import prepare_corpus
from dataset.splits import SplitSettings
from model.content.cepstral import CepstralSettings
from tests.helpers import demo_path
from timbrel.training.config.settings import RunSettings
from timbrel.training.data.prepare import build_extractors
from util.audio.reader import read_audio

RATE = 16000


@dataclass
class Prepared:
    corpus: Corpus
    rows: dict  # of the report, by recording
    summary: str

    @property
    def items(self):
        return [item for items in self.corpus.items.values() for item in items]


def prepare(data, coefficients=20, **split):
    extractors = partial(build_extractors, RunSettings(trainer="", content=CepstralSettings(coefficients=coefficients)))
    path, dump = data.parent / "report.csv", data.parent / "dump"
    corpus, report = prepare_corpus(
        list_corpus(data), dump, extractors, [torch.device("cpu")], SplitSettings(**split), report_path=path
    )
    return Prepared(corpus, read_report(path), report.by_speaker())


def read_report(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return {row["recording"]: row for row in csv.DictReader(file)}


def sentence(number, speaker="john"):
    return read_audio(demo_path(speaker, number)).at_rate(RATE)


def pause(seconds):
    return np.random.default_rng(0).normal(0, 1e-4, round(seconds * RATE)).astype(np.float32)


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
