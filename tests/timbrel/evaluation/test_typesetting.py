import csv

import pytest

from tests.helpers import metrics_in
from timbrel.evaluation.report.typesetting import Cell, Table


def table_of(name):
    return Table("50%", ["System", "WER ↓"], [[[Cell(name), Cell("-1.0", "-2.0 to +0.5", is_bold=True)]]])


@pytest.mark.parametrize(
    ("name", "latex", "markdown"),
    [
        ("taco_ar", r"taco\_ar", "taco_ar"),
        ("[a]|b", r"{[}a{]}\textbar{}b", r"\[a\]\|b"),
        (r"\input{x}", r"\textbackslash{}input\{x\}", r"\\input{x}"),
        ("_a_ 5% & #1", r"\_a\_ 5\% \& \#1", r"\_a\_ 5% \& #1"),
        ("$x^2$ --<b>", r"\$x\textasciicircum{}2\$ -{}-\textless{}b\textgreater{}", r"\$x^2\$ --\<b\>"),
    ],
)
def test_a_name_stays_text(name, latex, markdown):
    assert f"\n{latex} & " + r"\textbf{$-$1.0} {\tiny ($-$2.0 to +0.5)} \\" in table_of(name).latex()
    assert table_of(name).markdown().splitlines()[-1].split(" | ")[0].strip("| ") == markdown


@pytest.mark.slow
def test_a_reports_tables_hold_its_metrics_and_its_plots_come_as_pdf(report):
    group = metrics_in(report.folder)["groups"]["seen"]
    with (report.folder / "summary.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = {row["system"]: row for row in csv.DictReader(file) if row["group"] == "seen"}
    own = group["figures"][report.name]["mcd"]
    assert [float(rows[f"'{report.name}"][key]) for key in ("mcd", "mcd_high")] == [own["mean"], own["high"]]
    page = (report.folder / "report.html").read_text(encoding="utf-8")
    for kind in ("md", "tex"):
        assert f"{own['mean']:.2f} " in (report.folder / f"summary.{kind}").read_text(encoding="utf-8")
        differences = (report.folder / f"differences.{kind}").read_text(encoding="utf-8")
        assert (
            "F0 corr." in differences and f"{own['mean'] - group['figures']['knn']['mcd']['mean']:+.2f}" in differences
        )
    assert f"<td>{own['mean'] - group['figures']['knn']['mcd']['mean']:+.2f}<" in page
    charts = list((report.folder / "charts").glob("*.svg"))
    assert len(charts) > 2 and all(chart.with_suffix(".pdf").read_bytes().startswith(b"%PDF") for chart in charts)
