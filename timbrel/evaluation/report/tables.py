"""The results as CSV rows, as tables for papers, and as a leaderboard for the terminal."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from timbrel.evaluation.folder import ReportFolder
from timbrel.evaluation.metrics.columns import COLUMNS, HEADLINE, TABULATED
from timbrel.evaluation.report.summary import Summary
from timbrel.evaluation.report.typesetting import Cell, Table, padded
from timbrel.evaluation.systems import RANKED, Row
from timbrel.evaluation.testset.protocol import Protocol

_PER_UTTERANCE = [key for key in COLUMNS if key != "eer"]
_SHORT_TITLES = {"similarity": "SECS", "pitch_error": "F0 error, cents"}


def utterance_rows(protocol: Protocol, rows: Sequence[Row], folder: ReportFolder) -> Iterator[list[object]]:
    """Yield the header of utterances.csv, and then a row for each system, seed and pair."""
    labels = ["system", "pair", "group", "source", "source_speaker", "target", "audio"]
    yield [*labels, "transcript", "expected", "reading", "words", *_PER_UTTERANCE]
    for result in (one for row in rows for one in row.results.values()):
        system = result.system
        for scores in result.scores:
            pair = protocol.pairs[scores.pair - 1]
            audio = folder.audio(system.name, pair.number).relative_to(folder.path).as_posix()
            names = [system.name, pair.number, pair.group, pair.source.name, pair.source.speaker, pair.target, audio]
            texts = [pair.spoken_in(system.made_from).text, scores.expected, scores.reading]
            yield [*names, *texts, scores.weights.get("wer"), *map(scores.values.get, _PER_UTTERANCE)]


def summary_rows(summary: Summary) -> Iterator[list[object]]:
    """Yield the header and rows of summary.csv, which has every metric in the units of metrics.json."""
    parts = ("mean", "low", "high", "count")
    titles = [key if part == "mean" else f"{key}_{part}" for key in COLUMNS for part in parts]
    yield ["group", "system", "kind", "rank", "conversions", "seeds", "steps", "minutes", "parameters", *titles]
    for name, group in summary.groups.items():
        for system, metrics in group.figures.items():
            facts = summary.systems[system]
            about = [facts.kind, group.ranks.get(system), group.conversions, facts.seeds, facts.steps, facts.minutes]
            values = [metrics[key] and getattr(metrics[key], part) for key in COLUMNS for part in parts]
            yield [name, system, *about, facts.parameters, *values]


def summary_table(summary: Summary, name: str) -> Table:
    """Tabulate the means of the group `name`, with the ranked systems above the reference rows."""
    group = summary.groups[name]
    keys = [key for key in TABULATED if any(metrics[key] for metrics in group.figures.values())]
    blocks: list[list[list[Cell]]] = [[], []]
    for system, metrics in group.figures.items():
        cells = [Cell.of(metrics[key], COLUMNS[key].show, system in group.leaders.get(key, ())) for key in keys]
        for place, key in enumerate(keys):
            if (found := metrics[key]) and found.count < group.conversions:
                cells[place] = replace(cells[place], interval=f"{cells[place].interval} n={found.count}".strip())
        blocks[summary.systems[system].kind not in RANKED].append([Cell(system), *cells])
    bold = " Bold is the best, and any that tie with it." if group.leaders.keys() & keys else ""
    return Table(_caption(summary, name) + bold, ["System", *map(_heading, keys)], blocks)


def difference_rows(summary: Summary) -> Iterator[list[object]]:
    yield ["group", "first", "second", "metric", "difference", "low", "high", "better"]
    for name, group in summary.groups.items():
        for one in group.differences:
            values = one.estimate.mean, one.estimate.low, one.estimate.high
            yield [name, one.first, one.second, one.figure, *values, one.better]


def difference_tables(summary: Summary, name: str) -> Iterator[Table]:
    """Tabulate the paired differences of the group `name`, in two tables since one would be wider than a page."""
    cells: dict[tuple[str, str], dict[str, Cell]] = {}
    for one in summary.groups[name].differences:
        cell = Cell.of(one.estimate, partial(COLUMNS[one.figure].show, signed=True), one.better in ("first", "second"))
        cells.setdefault((one.first, one.second), {})[one.figure] = cell
    caption = f"First minus second, paired. {_caption(summary, name)} Bold differences are significant."
    for wanted in (HEADLINE, TABULATED[len(HEADLINE) :]):
        if keys := [key for key in wanted if any(key in own for own in cells.values())]:
            rows = [[*map(Cell, two), *(own.get(key, Cell("")) for key in keys)] for two, own in cells.items()]
            yield Table(caption, ["First", "Second", *map(_heading, keys)], [rows], labels=2)


def _caption(summary: Summary, name: str) -> str:
    group = summary.groups[name]
    seeds = max(facts.seeds or 1 for facts in summary.systems.values())
    judges = ", ".join(f"{one['name']} ({one['revision'][:12]})" for one in summary.judges.values() if "name" in one)
    return (
        f"{group.conversions} conversions from {name} speakers, with 95% intervals over {group.sentences} sentences"
        f"{f' and {seeds} training seeds' if seeds > 1 else ''}.{f' Evaluation models: {judges}.' if judges else ''}"
    )


def _heading(key: str) -> str:
    column = COLUMNS[key]
    return f"{_SHORT_TITLES.get(key, column.title)} {'↑' if column.better > 0 else '↓'}"


def leaderboard_text(summary: Summary) -> str:
    """Format each group's headline metrics and verdict for the terminal."""
    columns, lines = [COLUMNS[key] for key in (*HEADLINE, "rtf")], []
    missing = [role for role, model in summary.judges.items() if "missing" in model]
    for name, group in summary.groups.items():
        rows = [["Rank", "System", *(column.title for column in columns)]]
        for system, metrics in group.figures.items():
            cells = ["missing" if one.role in missing else str(Cell.of(metrics[one.key], one.show)) for one in columns]
            rows.append([str(group.ranks.get(system, "")), system, *cells])
        if not group.ranks:
            rows = [row[1:] for row in rows]
        lines += ["", f"From {name} speakers: {group.conversions} conversions, with 95% intervals.", ""]
        lines += padded(rows)
        lines += ["", *([group.verdict] if group.verdict else [])]
        lines += [f"{system}: {text}" for system, text in group.diagnoses.items() if group.ranks.get(system, 1) == 1]
    return "\n".join([*lines, ""])
