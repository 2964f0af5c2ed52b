"""Typesetting tables as Markdown and LaTeX, and loading the templates of the HTML pages."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from timbrel.evaluation.report.statistics import Estimate
from util.files import write_bytes
from util.tables import csv_bytes

_LATEX = {character: f"\\{character}" for character in "#$%&_{}"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "↑": r"$\uparrow$", "↓": r"$\downarrow$"}
_LATEX |= {"[": "{[}", "]": "{]}", "*": "{*}"}  # after a line break, these would be its arguments


@dataclass(frozen=True)
class Cell:
    text: str
    interval: str = ""
    is_bold: bool = False

    @classmethod
    def of(cls, estimate: Estimate | None, show: Callable[[float], str], is_bold: bool = False) -> "Cell":
        """Format a mean and any interval that it has. The cell is empty without an estimate."""
        if estimate is None:
            return cls("")
        ends = [show(end) for end in (estimate.low, estimate.high) if end is not None]
        return cls(show(estimate.mean), " to ".join(ends), is_bold)

    def __str__(self) -> str:
        return f"{self.text} ({self.interval})" if self.interval else self.text


@dataclass(frozen=True)
class Table:
    caption: str
    header: Sequence[str]
    blocks: Sequence[Sequence[Sequence[Cell]]]  # groups of rows, with a rule between them
    labels: int = 1  # how many leading columns hold names, and are set flush left

    def markdown(self) -> str:
        def shown(cell: Cell) -> str:
            return str(Cell(f"**{_markdown(cell.text)}**" if cell.is_bold else _markdown(cell.text), cell.interval))

        rows = [list(map(shown, row)) for block in self.blocks for row in block]
        return "\n".join([_markdown(self.caption), "", *padded([list(map(_markdown, self.header)), *rows]), ""])

    def latex(self) -> str:
        def shown(cell: Cell) -> str:
            text = rf"\textbf{{{_latex(cell.text)}}}" if cell.is_bold else _latex(cell.text)
            return rf"{text} {{\tiny ({_latex(cell.interval)})}}" if cell.interval else text

        lines = [r"\begin{table*}", r"\centering\footnotesize\setlength{\tabcolsep}{3pt}"]
        lines += [rf"\caption{{{_latex(self.caption)}}}"]
        lines += [rf"\begin{{tabular}}{{{'l' * self.labels}{'c' * (len(self.header) - self.labels)}}}", r"\toprule"]
        lines += [" & ".join(map(_latex, self.header)) + r" \\"]
        for block in filter(None, self.blocks):
            lines += [r"\midrule", *(" & ".join(map(shown, row)) + r" \\" for row in block)]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table*}", ""])


def write_tables(stem: Path, tables: Sequence[Table], rows: Iterable[Sequence[object]]) -> None:
    """Write the `tables` to STEM.md and STEM.tex, and the unrounded `rows` to STEM.csv."""
    write_bytes(stem.with_suffix(".csv"), csv_bytes(rows))
    latex = ["% This needs \\usepackage{booktabs}.", *(table.latex() for table in tables)]
    for suffix, parts in ((".md", [table.markdown() for table in tables]), (".tex", latex)):
        write_bytes(stem.with_suffix(suffix), "\n".join(parts).encode(errors="backslashreplace"))


def template(path: Path) -> Template:
    """Load a Jinja template, which may also import those of the report."""
    loader = FileSystemLoader([path.parent, Path(__file__).parent / "web"])
    return Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    ).get_template(path.name)


def padded(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return the lines of a Markdown table with aligned columns. The first row is its header."""
    widths = [max(3, *map(len, cells)) for cells in zip(*rows, strict=True)]
    lines = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in lines]


def _markdown(text: str) -> str:
    """Escape Markdown's special characters. An underscore within a word is not one."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)


def _latex(text: str) -> str:
    escaped = re.sub(r"(?:^|(?<= ))-(?=\d)", "$-$", text.translate(str.maketrans(_LATEX)))
    return re.sub(r"-(?=-)", "-{}", escaped)  # or two hyphens would become a dash
