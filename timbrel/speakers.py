"""`find_speakers`, the public API of speaker diarization."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from timbrel.conversion.analysis.features import FeatureExtractor
from timbrel.conversion.analysis.routing import Routing
from timbrel.conversion.analysis.sources import AudioLike, Source
from timbrel.conversion.pipeline import Progress
from timbrel.conversion.speakers.diarizer import Diarizer, check_count, spans_alone
from timbrel.conversion.timing.segments import Segment
from util.audio.writer import write_blocks
from util.devices import choose_device
from util.errors import TimbrelError, name_few
from util.files import exporting, output_path, write_bytes
from util.log import log

_SHORTEST_CLIP_SECONDS, _GAP_SECONDS = 1.0, 0.2


def find_speakers(
    source: AudioLike,
    output: str | os.PathLike[str] | None = None,
    *,
    count: int | None = None,
    clips: str | os.PathLike[str] | None = None,
    embedding: str = "ge2e",
    track: int | None = None,
    device: str | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> list[Segment]:
    """Return the turns of a file or of (samples, rate), each as (start, end, label) with times in seconds.

    `output` is an RTTM file to write, and `clips` a folder for each person's speech. `count` is the number of people.
    """
    check_count(count)
    rttm, folder = (None if one is None else output_path(one) for one in (output, clips))
    if rttm is not None and rttm.suffix.lower() != ".rttm":
        raise TimbrelError("The turns are written as RTTM.", f"End the name {rttm} with .rttm.")
    earlier = list(folder.glob("SPEAKER_*.flac")) if folder else []
    for path in [*([rttm] if rttm else []), *earlier]:
        if path.exists() and not overwrite:
            remedy = "Choose another output, or add --overwrite (overwrite=True)."
            raise TimbrelError(f"{path} exists.", remedy, "overwrite")
    diarizer = Diarizer(embedding, choose_device(device))
    diarizer.load()
    dialogue = Routing.of(Source.of(source, track), FeatureExtractor.without_encoder()).dialogue()
    if dialogue.path.exists() and any(map(dialogue.path.samefile, earlier)):
        raise TimbrelError(f"The clips would replace their source, {dialogue.path}.", "Choose another folder for them.")
    if (found := diarizer(dialogue, count, progress=progress or (lambda share: None))) is None:
        raise TimbrelError(f"Nobody speaks in {dialogue.path}.", "If it has several sound tracks, choose another.")
    turns = found.turns()
    labels = sorted({one.label for one in turns})
    if count and len(labels) < count:
        log.warning(f"Only {len(labels)} of the {count} people can be told apart in {dialogue.path}.")
    if rttm is not None:
        write_rttm(rttm, dialogue.path.stem, turns, overwrite)
    if folder is not None:
        for label in labels:
            _write_clip(folder / f"{label}.flac", dialogue, spans_alone(turns, label), overwrite)
    if stale := [path.name for path in earlier if path.stem not in labels]:
        log.warning(f"{folder} still has {name_few(stale)} from before, and nobody has that label now.")
    return turns


def write_rttm(path: Path, recording: str, turns: Sequence[Segment], overwrite: bool) -> None:
    name = re.sub(r"\W", "_", recording)
    lines = (f"SPEAKER {name} 1 {start:.3f} {end - start:.3f} <NA> <NA> {who} <NA> <NA>\n" for start, end, who in turns)
    with exporting(path):
        write_bytes(path, "".join(lines).encode(), replace=overwrite)
    log.info(f"Wrote {path}")


def _write_clip(path: Path, source: Source, spans: Sequence[tuple[float, float]], overwrite: bool) -> None:
    kept = [one for one in spans if one[1] - one[0] >= _SHORTEST_CLIP_SECONDS] or spans
    samples = [(round(start * source.rate), round(end * source.rate)) for start, end in kept]
    clip = source.joined(samples, round(_GAP_SECONDS * source.rate))
    write_blocks(path, (one[:, 0].clip(-1, 1) for one in clip.blocks()), clip.rate, clip.length, replace=overwrite)
    log.info(f"Wrote {path}")
