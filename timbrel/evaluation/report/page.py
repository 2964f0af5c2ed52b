"""report.html. Its styles and scripts are inside it, and its pictures and audio beside it."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from timbrel.evaluation.columns import COLUMNS, HEADLINE
from timbrel.evaluation.folder import ReportFolder
from timbrel.evaluation.protocol import Protocol
from timbrel.evaluation.report.pictures import learning_curves, quality_against_speed, write_spectrogram
from timbrel.evaluation.statistics import RESAMPLES
from timbrel.evaluation.summary import Summary
from timbrel.evaluation.systems import Result
from util.audio.reader import read_audio
from util.files import write_bytes
from util.seeds import derive_seed

_CURVES = ("spectral_distance", "wer", "cer", "similarity", "naturalness")  # losses differ from decoder to decoder


def write_page(summary: Summary, protocol: Protocol, results: Sequence[Result], folder: ReportFolder) -> None:
    def link(path: Path) -> str:
        return quote(path.relative_to(folder.path).as_posix())

    clips: dict[int, dict[str, dict[str, Any]]] = {pair.number: {} for pair in protocol.pairs}
    for result in results:
        name = result.system.name
        for scores in result.scores:
            audio, picture = folder.audio(name, scores.pair), folder.spectrogram(name, scores.pair)
            if not picture.is_file():
                write_spectrogram(picture, read_audio(audio))
            clips[scores.pair][name] = {"audio": link(audio), "picture": link(picture), "scores": scores}

    shutil.rmtree(folder.charts, ignore_errors=True)
    folder.charts.mkdir(exist_ok=True)

    def save(prefix: str, charts: Mapping[str, bytes | None]) -> dict[str, str]:
        drawn = {key: (folder.charts / f"{prefix}-{key}.svg", chart) for key, chart in charts.items() if chart}
        for path, chart in drawn.values():
            write_bytes(path, chart)
        return {key: link(path) for key, (path, _) in drawn.items()}

    voices = {result.system.name: result.system.voice for result in results if result.system.kind == "voice"}
    curves = {name: voice.curves for name, voice in voices.items()}
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "web"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template("report.html").render(
        summary=summary,
        columns=COLUMNS,
        headline=HEADLINE,
        resamples=RESAMPLES,
        voices=list(voices),
        pairs=protocol.pairs,
        clips=clips,
        speed_charts={
            name: save(name, {key: quality_against_speed(summary, group, COLUMNS[key]) for key in HEADLINE})
            for name, group in summary.groups.items()
        },
        curve_charts=save("learning", {metric: learning_curves(summary, curves, metric) for metric in _CURVES}),
        listening=_listening_test(summary, protocol, results, clips),
    )
    write_bytes(folder.page, page.encode(errors="backslashreplace"))


def _listening_test(
    summary: Summary, protocol: Protocol, results: Sequence[Result], clips: Mapping[int, Mapping[str, Any]]
) -> dict[str, Any]:
    """What the page's script needs. Its `id` keeps votes on other audio apart in the browser's storage."""
    rivals = [result.system for result in results if result.system.kind in ("voice", "knn")]
    voices = [f"{one.name} {one.voice.digest} {summary.systems[one.name].sampling}" for one in rivals]
    return {
        "id": f"{derive_seed(protocol.fingerprint(), summary.seed, *voices):x}",
        "systems": [system.name for system in rivals],
        "pairs": [
            {
                "number": pair.number,
                "source": pair.source.name,
                "target": pair.target,
                "audio": [[name, clip["audio"]] for name, clip in clips[pair.number].items()],
            }
            for pair in protocol.pairs
        ],
    }
