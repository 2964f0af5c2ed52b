"""The results as text: a CSV of every utterance, and the leaderboard for a terminal."""

import csv
import io
from collections.abc import Sequence

from timbrel.evaluation.columns import COLUMNS, HEADLINE, Column
from timbrel.evaluation.folder import ReportFolder
from timbrel.evaluation.protocol import Protocol
from timbrel.evaluation.statistics import Estimate
from timbrel.evaluation.summary import Summary
from timbrel.evaluation.systems import Result
from util.tables import as_text

_PER_UTTERANCE = [key for key in COLUMNS if key != "eer"]


def utterances_csv(protocol: Protocol, results: Sequence[Result], folder: ReportFolder) -> str:
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(
        [
            *("system", "pair", "group", "source", "source_speaker", "target", "audio"),
            *("transcript", "expected", "reading", "words", *_PER_UTTERANCE),
        ]
    )
    for result in results:
        system = result.system
        for scores in result.scores:
            pair = protocol.pairs[scores.pair - 1]
            audio = folder.audio(system.name, pair.number).relative_to(folder.path).as_posix()
            names = [pair.group, pair.source.name, pair.source.speaker, pair.target, audio]
            texts = [pair.spoken_in(system.made_from).text, scores.expected, scores.reading]
            values = [f"{scores.values[key]:.6g}" if key in scores.values else "" for key in _PER_UTTERANCE]
            writer.writerow(
                [as_text(system.name), pair.number, *map(as_text, names + texts), scores.weights.get("wer"), *values]
            )
    return table.getvalue()


def leaderboard_text(summary: Summary) -> str:
    """A Markdown table a group, padded so that it reads as it is."""
    columns, lines = [COLUMNS[key] for key in (*HEADLINE, "rtf")], []
    for name, group in summary.groups.items():
        rows = [["Rank", "System", *(column.title for column in columns)]]
        for system, metrics in group.figures.items():
            cells = [_cell(column, metrics[column.key], summary) for column in columns]
            rows.append([str(group.ranks.get(system, "")), system, *cells])
        if not group.ranks:
            rows = [row[1:] for row in rows]
        widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
        rows.insert(1, ["-" * width for width in widths])
        lines += ["", f"From {name} speakers: {group.conversions} conversions, with 95% intervals.", ""]
        lines += [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows]
        lines += ["", *([group.verdict] if group.verdict else [])]
        lines += [f"{system}: {text}" for system, text in group.diagnoses.items() if group.ranks.get(system, 1) == 1]
    return "\n".join([*lines, ""])


def _cell(column: Column, estimate: Estimate | None, summary: Summary) -> str:
    if estimate is None:
        return "missing" if "missing" in summary.judges.get(column.role or "", ()) else ""
    if estimate.low is None or estimate.high is None:
        return column.show(estimate.mean)
    return f"{column.show(estimate.mean)} ({column.show(estimate.low)} to {column.show(estimate.high)})"
