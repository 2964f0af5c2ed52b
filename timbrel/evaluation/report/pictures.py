"""The report's pictures: small spectrograms, quality against speed, and learning curves."""

import io
import math
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from timbrel.evaluation.candidate import Candidate
from timbrel.evaluation.folder import TARGET
from timbrel.evaluation.metrics.columns import COLUMNS, Column
from timbrel.evaluation.report.statistics import Estimate
from timbrel.evaluation.report.summary import GroupSummary, Summary
from timbrel.evaluation.systems import RANKED
from util.audio.core import Audio, to_16k
from util.audio.spectrum import Spectrogram, Spectrum
from util.files import write_bytes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SHOWN = Spectrum(sample_rate=16000, n_mels=96)
_QUIETEST, _LOUDEST = -9.5, -0.5  # ln magnitude, for speech at the standard level
# Okabe and Ito's colours, with a brown for their faint yellow, and shapes, so that no voices differ by hue alone.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c510a")
_MARKERS = "osD^vPX*h"
_REFERENCE = "#777777"

Chart = dict[str, bytes]  # by format: svg for the page, and pdf for a paper


def write_spectrogram(path: Path, audio: Audio) -> None:
    """Write a JPEG with one pixel for each frame and mel band. All spectrograms share one colour scale."""
    from matplotlib.image import imsave

    log_mel = Spectrogram(_SHOWN).log_mel(torch.from_numpy(to_16k(audio))[None])[0].numpy()
    encoded = io.BytesIO()
    imsave(encoded, log_mel.T, _QUIETEST, _LOUDEST, "magma", "jpeg", "lower", pil_kwargs={"quality": 88})
    path.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(path, encoded.getvalue())


def quality_against_speed(summary: Summary, group: GroupSummary, column: Column) -> Chart:
    """Plot a metric against the real-time factor. The chart is empty if no system has both."""
    axes = _axes("Real-time factor (lower is faster)", _title(column))
    for name, facts in summary.systems.items():
        quality, speed = group.figures[name][column.key], group.figures[name]["rtf"]
        if quality is not None and speed is not None:
            across, up = _error_bar(speed, 1), _error_bar(quality, column.scale)
            style = _style(summary, name)
            axes.errorbar(speed.mean, quality.mean * column.scale, up, across, linestyle="", elinewidth=1, **style)
        elif quality is not None and facts.kind == "external":  # whose speed is not known
            style = _style(summary, name) | {"marker": ""}
            axes.axhline(quality.mean * column.scale, linestyle="-.", linewidth=1, **style)
        elif quality is not None and facts.kind in ("target", "vocoder"):
            dashes = "--" if name == TARGET else ":"
            axes.axhline(quality.mean * column.scale, color=_REFERENCE, linestyle=dashes, label=_label(name))
    axes.set_xlim(0, 1.05 * axes.get_xlim()[1])  # from zero, or a machine's drift would look like a difference
    return _drawn(axes) if axes.containers else {}


def learning_curves(summary: Summary, rows: Mapping[str, Sequence[Candidate]], metric: str) -> Chart:
    """Plot a validation metric for each seed of each row. The chart is empty if no voice logged the metric."""
    column = COLUMNS.get(metric)
    by_steps = all(voice.has_step_budget for voices in rows.values() for voice in voices if voice.curves)
    title = _title(column) if column else "Spectral distance: lower is better"
    axes = _axes("Training steps" if by_steps else "Minutes of training", title)
    for name, voices in rows.items():
        for place, curve in enumerate(voice.curves[metric] for voice in voices if metric in voice.curves):
            minutes, values, steps = np.array(curve).T
            style: dict[str, Any] = _style(summary, name) | ({"label": None} if place else {})
            scaled = values * (column.scale if column else 1)
            axes.plot(steps if by_steps else minutes, scaled, markevery=max(1, len(steps) // 10), **style)
    axes.set_xlim(left=0)
    return _drawn(axes) if axes.lines else {}


def _axes(horizontal: str, title: str) -> "Axes":
    from matplotlib.figure import Figure

    axes = Figure(figsize=(4.4, 4.2), layout="constrained").subplots()
    axes.set_xlabel(horizontal)
    axes.set_title(title, loc="left", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#eeeeee")
    axes.set_axisbelow(True)
    return axes


def _title(column: Column) -> str:
    return f"{column.title}: {'higher' if column.better > 0 else 'lower'} is better"


def _style(summary: Summary, name: str) -> dict[str, Any]:
    voices = [voice for voice, facts in summary.systems.items() if facts.kind in RANKED]
    if name not in voices:
        return {"color": _REFERENCE, "marker": "o", "markerfacecolor": "white", "label": _label(name)}
    place = voices.index(name)
    return {"color": _COLOURS[place % len(_COLOURS)], "marker": _MARKERS[place % len(_MARKERS)], "label": _label(name)}


def _label(name: str) -> str:
    """Shorten a name for the legend, which would hide a leading underscore and read dollar signs as mathematics."""
    short = name if len(name) <= 48 else f"{name[:16]}…{name[-31:]}"
    return " " + short.replace("$", r"\$")


def _error_bar(estimate: Estimate, scale: int) -> np.ndarray | None:
    if estimate.low is None or estimate.high is None:
        return None
    return np.maximum([[estimate.mean - estimate.low], [estimate.high - estimate.mean]], 0) * scale


def _drawn(axes: "Axes") -> Chart:
    """Add the legend, and encode the figure as SVG and PDF."""
    from matplotlib import rc_context

    figure, chart = axes.get_figure(root=True), {}
    assert figure is not None
    labels = axes.get_legend_handles_labels()[1]
    columns = 3 if (longest := max(map(len, labels))) < 14 else 2 if longest < 24 else 1
    figure.set_figheight(3.6 + 0.2 * math.ceil(len(labels) / columns))
    figure.legend(loc="outside lower center", ncols=columns, frameon=False, fontsize=9)
    # SVG text stays text, so that the browser finds a font for any script. Publishers refuse Type 3 fonts.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "timbrel", "pdf.fonttype": 42}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        for kind, date in (("svg", "Date"), ("pdf", "CreationDate")):
            figure.savefig(encoded := io.BytesIO(), format=kind, metadata={date: None})
            chart[kind] = encoded.getvalue()
            figure.set_layout_engine("none")  # the second format reuses the layout, which is slow to compute
    return chart
