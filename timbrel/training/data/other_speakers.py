"""Leaving other people's recordings and turns out of the corpus of one voice."""

import io
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from dataset.cache.folders import entry_folder, entry_path, mark_used, write_entry
from dataset.corpus import slice_of
from dataset.prepare.checks import OTHER_SPEAKER, Segment, Verdict
from timbrel.conversion.speakers.diarizer import Diarizer
from timbrel.conversion.speakers.others import Spans, Speech, find_others, pieces_of, without
from timbrel.conversion.speakers.segmentation import REVISION, Pieces
from util.audio.reader import OpenFile
from util.audio.scan import Rejection
from util.errors import TimbrelError
from util.log import with_progress

_REJECTION = Rejection(OTHER_SPEAKER, "it sounds like another person; skip_other_speakers=false keeps it")


def without_other_speakers(verdicts: list[Verdict], root: Path) -> list[Verdict]:
    """Cut other people's turns out of the verdicts' segments, and add a verdict on each. `root` is the cache's."""
    used = [(number, segment) for number, one in enumerate(verdicts) for segment in one.segments()]
    diarizer, file, speech = Diarizer("ge2e", torch.device("cpu")), OpenFile(), []
    if len({verdicts[number].recording.speaker for number, _ in used}) != 1 or not diarizer.is_available:
        return verdicts
    folder = entry_folder(root, "speakers", [1, REVISION, diarizer.embedding.revision])
    with closing(file):
        for number, segment in with_progress(used, "Checking who speaks", "segment"):
            path, read = entry_path(folder, segment.key, ".npy"), partial(segment.read, file)
            if (pieces := _cached(path)) is None:
                np.save(encoded := io.BytesIO(), (pieces := pieces_of(read(), diarizer.embedding)).rows)
                with suppress(TimbrelError):  # a read-only cache that has all the features will do
                    write_entry(path, encoded.getbuffer())
            speech.append(Speech(verdicts[number].recording.name, segment.start / segment.rate, pieces, read))
        found = iter(find_others(speech, "To train on all of it as one voice, set skip_other_speakers=false."))
    return [one for verdict in verdicts for one in _cut(verdict, [(part, next(found)) for part in verdict.segments()])]


def _cached(path: Path) -> Pieces | None:
    with suppress(OSError, ValueError, EOFError):
        pieces = Pieces(np.load(path, allow_pickle=False))
        mark_used(path)
        return pieces
    return None


def _cut(verdict: Verdict, others: Sequence[tuple[Segment, Spans]]) -> list[Verdict]:
    if verdict.scan is None or not any(spans for _, spans in others):
        return [verdict]
    kept, skipped = list[tuple[int, int]](), []
    for segment, spans in others:
        first, rate = segment.start, segment.rate
        kept += [
            (first + round(start * rate), first + round(end * rate)) for start, end in without(spans, segment.seconds)
        ]
        skipped += [(first / rate + start, first / rate + min(end, segment.seconds)) for start, end in spans]
    if not kept:
        return [replace(verdict, rejection=_REJECTION)]
    turns = [Verdict(slice_of(verdict.recording, verdict.audio_hash, one)[0], rejection=_REJECTION) for one in skipped]
    return [replace(verdict, scan=replace(verdict.scan, segments=tuple(kept))), *turns]
