"""Writing the folder that listeners get: a page and its audio, without scores or the names of systems."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from model.files.migrations import header
from timbrel.evaluation.folder import SOURCE, TARGET, ReportFolder
from timbrel.evaluation.listening.clips import Clip, clips_of, read_metrics
from timbrel.evaluation.listening.votes import FORMAT
from timbrel.evaluation.report.typesetting import template
from timbrel.evaluation.systems import RANKED
from util.audio.core import SPEECH_LEVEL
from util.audio.reader import read_audio
from util.audio.writer import write_audio
from util.errors import TimbrelError, name_choices
from util.files import exporting, write_bytes
from util.log import log
from util.seeds import derive_seed

_SECONDS_TO_VOTE = 2


def write_study(report: ReportFolder, output: Path, only: Sequence[str], rounds: int) -> None:
    """Write a study of the rows in `only`, or of all. The source and the ground truth always take part as anchors."""
    metrics = read_metrics(report)
    kinds = {name: facts["kind"] for name, facts in metrics["systems"].items()}
    for name in only:
        if name not in kinds:
            raise TimbrelError(f"The report has no row '{name}'. {name_choices(name, kinds)}")
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise TimbrelError(f"{output} exists, and listeners should get nothing but the study. Choose another -o.")
    clips = [one for one in clips_of(report, metrics) if one.system in (SOURCE, TARGET, *(only or kinds))]
    if not clips:
        raise TimbrelError(f"{report.path} has lost its audio. Run the command that made it again.")

    references, by_system = _references(clips, metrics["pairs"]), defaultdict[str, list[Clip]](list)
    for clip in sorted(clips, key=lambda clip: clip.id):  # so that neither a system's place nor a file's time tells
        by_system[clip.system].append(clip)
    systems = [
        {
            "is_compared": kinds[name] in (*RANKED, "knn"),
            "clips": [{"id": one.id, "pair": one.pair, "reference": references.get(one)} for one in own],
        }
        for name, own in by_system.items()
    ]
    study = {**header(FORMAT), "rounds": rounds, "systems": systems}
    study["id"] = f"{derive_seed(rounds, *sorted(clip.id for clip in clips)):x}"
    lengths = []
    with exporting(output):
        for clip in sorted(clips, key=lambda clip: clip.id):
            lengths.append((audio := read_audio(clip.path)).seconds)
            write_audio(output / "audio" / f"{clip.id}.wav", audio.at_level(SPEECH_LEVEL))
        page = template(Path(__file__).parent / "web" / "study.html").render(study=study)
        write_bytes(output / "index.html", page.encode())

    rivals = sum(bool(system["is_compared"]) for system in systems)
    rounds, compared = min(rounds, len(metrics["pairs"])), rivals * (rivals > 1)
    trials, played = rounds * (2 * len(systems) + compared), rounds * (3 * len(systems) + 2 * compared)
    minutes = (played * fmean(lengths) + trials * _SECONDS_TO_VOTE) / 60
    log.info(
        f"A listener gets up to {trials} trials, in about {minutes:.0f} minutes; --only and --rounds change that.\n"
        f"Send them {output}{os.sep}, or put it on any web server. Then: timbrel study {report.path} --merge FILE ..."
    )


def _references(clips: Sequence[Clip], pairs: Sequence[Mapping[str, Any]]) -> dict[Clip, str]:
    """Choose the target's real speech that each clip is compared with, from another sentence where there is one."""
    targets = {pair["number"]: pair["target"] for pair in pairs}
    real = {clip.pair: clip for clip in clips if clip.system == TARGET}
    found = {}
    for clip in clips:
        own = [one for one in real.values() if targets[one.pair] == targets[clip.pair]]
        heard = real[clip.pair].digest if clip.pair in real else None
        others = [one for one in own if one.digest != heard]
        if choices := others or [one for one in own if one.digest != clip.digest]:
            found[clip] = choices[clip.pair % len(choices)].id
    return found
