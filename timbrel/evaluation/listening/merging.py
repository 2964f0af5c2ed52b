"""Adding listeners' votes to a report."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from timbrel.evaluation.folder import ReportFolder
from timbrel.evaluation.listening.clips import clips_of, read_metrics
from timbrel.evaluation.listening.votes import Listener, results_of
from timbrel.evaluation.report.statistics import Estimate
from timbrel.evaluation.report.typesetting import Cell, Table, template, write_tables
from util.errors import TimbrelError
from util.files import exporting, write_bytes
from util.log import log

# These mark the results' place in report.html. No system's name can imitate them, since the page escapes names.
_START, _END = "<!-- listening -->", "<!-- /listening -->"
_FEW_LISTENERS = 10
_SCALES = {"naturalness": "Naturalness MOS, 1 to 5", "similarity": "Similarity, 1 to 4"}


def merge_votes(report: ReportFolder, places: Sequence[Path]) -> None:
    """Copy listeners' files into the report and add their results. A listener's file with the most votes counts."""
    known = {clip.id for clip in clips_of(report, read_metrics(report))}
    listeners = []
    for place in places:
        if not (files := sorted(one for one in place.rglob("*") if _is_votes(one)) if place.is_dir() else [place]):
            raise TimbrelError(f"{place} holds no .json file. Give the files that the listeners sent back.")
        for file in files:
            listeners.append(listener := Listener.read(file))
            if listener.votes and not any(known.issuperset(vote.clips) for vote in listener.votes):
                raise TimbrelError(f"{file} is about other audio than {report.path} has. Give its own study's report.")
    with report.claimed(), exporting(report.path):
        report.listeners.mkdir(exist_ok=True)
        for listener in listeners:
            kept = report.listeners / f"{listener.study}-{listener.listener}.json"
            if not kept.is_file() or len(Listener.read(kept).votes) <= len(listener.votes):
                write_bytes(kept, listener.model_dump_json().encode())
        tables = add_listening_results(report)
    log.info("\n".join(["", *(table.markdown() for table in tables)]) if tables else "These files hold no vote.")


def add_listening_results(report: ReportFolder) -> list[Table]:
    """Add the results of the votes that the report has kept, if any, and return their tables. The folder is claimed."""
    files = [Listener.read(path) for path in sorted(filter(_is_votes, report.listeners.glob("*")))]
    # The user may have copied the returned files here too, so a listener can have several.
    fullest = {(one.study, one.listener): one for one in sorted(files, key=lambda one: len(one.votes))}
    if not (listeners := [fullest[key] for key in sorted(fullest)]):
        return []
    metrics = read_metrics(report)
    results = results_of(listeners, {clip.id: clip for clip in clips_of(report, metrics)})
    if stale := sum(len(listener.votes) for listener in listeners) - results["votes"]:
        log.warning(f"Leaving out {stale} votes on audio that the report no longer has.")
    if not results["votes"]:
        return []
    tables = _tables(results, list(metrics["systems"]))
    write_tables(report.path / "listening", tables, _rows(results))
    section = template(Path(__file__).parent / "web" / "results.html").render(tables=tables)
    before, _, rest = report.page.read_text(encoding="utf-8").partition(_START)
    page = f"{before}{_START}{section}{_END}{rest.partition(_END)[2]}"
    write_bytes(report.page, page.encode(errors="backslashreplace"))
    write_bytes(report.metrics, json.dumps({**metrics, "listening": results}, indent=1, allow_nan=False).encode())
    return tables


def _is_votes(path: Path) -> bool:
    return path.suffix.lower() == ".json" and not path.name.startswith(".")


def _rows(results: Mapping[str, Any]) -> list[list[object]]:
    rows: list[list[object]] = [["question", "system", "against", "mean", "low", "high", "votes"]]
    rows += [[question, name, "", *one.values()] for question in _SCALES for name, one in results[question].items()]
    return rows + [
        ["preference", one["first"], one["second"], *one["estimate"].values()] for one in results["preferences"]
    ]


def _tables(results: Mapping[str, Any], names: Sequence[str]) -> list[Table]:
    listeners = results["listeners"]
    about = f"{listeners} listener{'s' * (listeners != 1)}, with 95% intervals over listeners and sentences."
    about += f" With fewer than {_FEW_LISTENERS}, those are too narrow to trust." * (listeners < _FEW_LISTENERS)
    rated, preferred = [], []
    for name in names:
        own = [Estimate(**one) if (one := results[question].get(name)) else None for question in _SCALES]
        if votes := sum(one.count for one in own if one):
            rated.append([Cell(name), *(Cell.of(one, "{:.2f}".format) for one in own), Cell(str(votes))])
    for pair in results["preferences"]:
        estimate, is_bold = Estimate(**pair["estimate"]), pair["better"] in ("first", "second")
        share = Cell.of(estimate, lambda value: f"{100 * value:.0f}", is_bold)
        preferred.append([Cell(pair["first"]), Cell(pair["second"]), share, Cell(str(estimate.count))])
    caption = "How often the first sounded more natural; a tie counts as half. Bold intervals exclude 50%."
    tables = [
        Table(f"Ratings by {about}", ["System", *_SCALES.values(), "Votes"], [rated]),
        Table(caption, ["First", "Second", "Preferred %", "Votes"], [preferred], labels=2),
    ]
    return [table for table in tables if table.blocks[0]]
