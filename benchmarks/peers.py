"""Score other systems' published samples, beside clones from the same sources and references."""

import argparse
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import torch

import timbrel
from benchmarks.judges import Judges, wer
from benchmarks.table import heading, row
from dataset.layouts.folders import audio_files
from util.audio.core import Audio
from util.audio.reader import read_audio
from util.errors import TimbrelError
from util.log import silenced

_LAYOUT = (
    "a folder for each page, and in it one for each case, with source.*, reference.* and a file named after each "
    "system. Similarity is to target.* if there is one, and else to the reference."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--samples", type=Path, help=f"for the peers stage: {_LAYOUT}")


def run(given: argparse.Namespace, device: torch.device) -> None:
    pages: dict[Path, dict[Path, dict[str, Path]]] = defaultdict(lambda: defaultdict(dict))
    for path in sorted(audio_files(given.samples)) if given.samples else ():
        pages[path.parent.parent][path.parent][path.stem] = path
    if not pages or any({"source", "reference"} - case.keys() for page in pages.values() for case in page.values()):
        raise TimbrelError("The peers stage needs --samples.", f"That holds {_LAYOUT}")
    judges, cloning = Judges(given, device), timbrel.Converter("knn", device=device.type)
    for page, cases in pages.items():
        scores, texts = defaultdict(list), defaultdict(list)
        for case in cases.values():
            reference, source = case.pop("reference"), case.pop("source")
            target, expected = read_audio(case.pop("target", reference)), judges.read_ctc(read_audio(source))
            with silenced():
                own = cloning.convert(source, reference=reference)
            assert own is not None
            for name, audio in {
                **{name: read_audio(path) for name, path in case.items()},
                "Timbrel": Audio(*own),
            }.items():
                cosines = [float(embed(audio) @ embed(target)) for embed in judges.verifiers.values()]
                scores[name].append([*cosines, judges.mos(audio)])
                texts[name].append((expected, judges.read_ctc(audio)))
        title = f"{page.name}. The WER is against the CTC reading of the source."
        heading(title, "System", "Cases", *judges.verifiers, "MOS", "WER %")
        for name, rows in scores.items():
            row(name, len(rows), *map(fmean, zip(*rows, strict=True)), wer(*zip(*texts[name], strict=True)))
