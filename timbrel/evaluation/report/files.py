"""Writing the files of a report."""

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

from model.files.migrations import header
from timbrel.evaluation.folder import ReportFolder
from timbrel.evaluation.metrics.columns import COLUMNS, HEADLINE
from timbrel.evaluation.report import tables
from timbrel.evaluation.report.pictures import Chart, learning_curves, quality_against_speed, write_spectrogram
from timbrel.evaluation.report.statistics import RESAMPLES
from timbrel.evaluation.report.summary import FORMAT, Summary
from timbrel.evaluation.report.typesetting import template, write_tables
from timbrel.evaluation.systems import RANKED, Row
from timbrel.evaluation.testset.protocol import Protocol
from util.audio.reader import read_audio
from util.files import write_bytes
from util.seeds import derive_seed
from util.tables import csv_bytes

_CURVES = ("spectral_distance", "wer", "cer", "similarity", "naturalness")  # losses differ from decoder to decoder


def write_report(summary: Summary, protocol: Protocol, rows: Sequence[Row], folder: ReportFolder) -> None:
    """Write the page, the tables and metrics.json. That file comes last, so a folder that has it is complete."""
    _write_page(summary, protocol, rows, folder)
    write_bytes(folder.utterances, csv_bytes(tables.utterance_rows(protocol, rows, folder)))
    means = [tables.summary_table(summary, group) for group in summary.groups]
    write_tables(folder.path / "summary", means, tables.summary_rows(summary))
    differences = [table for group in summary.groups for table in tables.difference_tables(summary, group)]
    write_tables(folder.path / "differences", differences, tables.difference_rows(summary))
    write_bytes(folder.metrics, json.dumps(header(FORMAT) | asdict(summary), indent=1, allow_nan=False).encode())


def _write_page(summary: Summary, protocol: Protocol, rows: Sequence[Row], folder: ReportFolder) -> None:
    """Write report.html, which holds its styles and scripts, and links to the pictures and audio beside it."""

    def link(path: Path) -> str:
        return quote(path.relative_to(folder.path).as_posix())

    clips: dict[int, dict[str, dict[str, Any]]] = {pair.number: {} for pair in protocol.pairs}
    for row in rows:
        name = row.first.system.name
        for scores in row.first.scores:
            audio, picture = folder.audio(name, scores.pair), folder.spectrogram(name, scores.pair)
            if not picture.is_file():
                write_spectrogram(picture, read_audio(audio))
            clips[scores.pair][row.name] = {"audio": link(audio), "picture": link(picture), "scores": scores}

    shutil.rmtree(folder.charts, ignore_errors=True)
    folder.charts.mkdir(exist_ok=True)

    def save(prefix: str, charts: Mapping[str, Chart]) -> dict[str, str]:
        """Write the charts that are not empty, and return the link of each without its extension."""
        for key, chart in charts.items():
            for kind, encoded in chart.items():
                write_bytes(folder.charts / f"{prefix}-{key}.{kind}", encoded)
        return {key: link(folder.charts / f"{prefix}-{key}") for key, chart in charts.items() if chart}

    curves = {row.name: row.voices for row in rows}
    page = template(Path(__file__).parent / "web" / "report.html").render(
        summary=summary,
        columns=COLUMNS,
        headline=HEADLINE,
        differences={group: list(tables.difference_tables(summary, group)) for group in summary.groups},
        resamples=RESAMPLES,
        voices=[row.name for row in rows if row.kind in RANKED],
        pairs=protocol.pairs,
        clips=clips,
        speed_charts={
            name: save(name, {key: quality_against_speed(summary, group, COLUMNS[key]) for key in HEADLINE})
            for name, group in summary.groups.items()
        },
        curve_charts=save("learning", {metric: learning_curves(summary, curves, metric) for metric in _CURVES}),
        listening=_listening_test(summary, protocol, rows, clips),
    )
    write_bytes(folder.page, page.encode(errors="backslashreplace"))


def _listening_test(
    summary: Summary, protocol: Protocol, rows: Sequence[Row], clips: Mapping[int, Mapping[str, Any]]
) -> dict[str, Any]:
    """Return the data for the page's A/B test. Its `id` keeps a browser from mixing in votes on other audio."""
    rivals = {row.name: row.first.system for row in rows if row.kind in (*RANKED, "knn")}
    digests = {name: one.digest or (one.voice and one.voice.digest) for name, one in rivals.items()}
    voices = [f"{name} {digest} {summary.systems[name].sampling}" for name, digest in digests.items()]
    return {
        "id": f"{derive_seed(protocol.fingerprint(), summary.seed, *voices):x}",
        "systems": list(rivals),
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
