"""Plots of spectrograms and alignments. pyplot is avoided: it keeps global state and may want a screen."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from util.audio.spectrum import Spectrum

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DB_PER_NEPER = 20 / np.log(10)
_RANGE_DB = 80
_MOST_SYMBOLS = 48
_F0_COLOUR, _F0_TICKS_HZ = "cyan", 50 * 2 ** np.arange(6)
_TICKS_HZ = np.array([200, 500, 1000, 2000, 4000, 8000, 16000])


@dataclass(frozen=True)
class Panel:
    title: str
    log_mel: np.ndarray  # (T, n_mels)
    pitch: np.ndarray  # (T,) Hz, NaN where unvoiced


def _figure(inches: tuple[float, float]) -> "Figure":
    from matplotlib.figure import Figure  # late: it takes half a second, in every process of a run

    return Figure(figsize=inches, dpi=100, layout="constrained")


def _as_written(text: str) -> dict[str, Any]:
    """Return the properties for drawing users' text, in any script that an installed font has."""
    from matplotlib.font_manager import findfont, fontManager, get_font

    families, missing = ["sans-serif"], set(map(ord, text)) - get_font(findfont("DejaVu Sans")).get_charmap().keys()
    # Last Resort has a box for every character, and the list is a cache that outlives fonts.
    for font in (one for one in fontManager.ttflist if missing and not one.name.startswith("Last Resort")):
        if os.path.isfile(font.fname) and (found := missing & get_font(font.fname).get_charmap().keys()):
            families, missing = [*families, font.name], missing - found
    return {"family": families, "parse_math": False}


def spectrogram_figure(panels: Sequence[Panel], spectrum: Spectrum) -> "Figure":
    """Plot log-mel spectrograms with their F0 above one another, all on the colour scale of the first."""
    from matplotlib.patheffects import withStroke

    figure = _figure((9, 0.6 + 2.2 * len(panels)))
    rows = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    top = float(panels[0].log_mel.max() * _DB_PER_NEPER)
    ticks = _TICKS_HZ[(spectrum.fmin <= _TICKS_HZ) & (spectrum.top_hz > _TICKS_HZ)]
    ticks = ticks[np.diff(spectrum.band_at(ticks), append=np.inf) > spectrum.n_mels / 12]  # or labels would touch
    hz = np.concatenate([[80.0, 320.0], *(panel.pitch[panel.pitch > 0] for panel in panels)])
    half_frame = spectrum.clock.period / 2
    for axes, panel in zip(rows, panels, strict=True):
        times = spectrum.clock.times(0, len(panel.log_mel))
        image = axes.imshow(
            panel.log_mel.T * _DB_PER_NEPER,
            origin="lower",
            aspect="auto",
            cmap="magma",
            vmin=top - _RANGE_DB,
            vmax=top,
            extent=(-half_frame, times[-1] + half_frame, -0.5, spectrum.n_mels - 0.5),
        )
        # On the mel axis, the F0 would lie within the lowest few bands.
        f0 = axes.twinx()
        f0.plot(
            times,
            panel.pitch,
            color=_F0_COLOUR,
            linewidth=1.5,
            path_effects=[withStroke(linewidth=3, foreground="black")],
        )
        f0.set(yscale="log", ylim=(hz.min() / 1.15, hz.max() * 1.15))
        f0.set_yticks(
            shown := _F0_TICKS_HZ[(hz.min() / 1.15 < _F0_TICKS_HZ) & (hz.max() * 1.15 > _F0_TICKS_HZ)], map(str, shown)
        )
        f0.minorticks_off()
        f0.set_ylabel("F0 (Hz), the line", color="teal")
        axes.set_title(panel.title, loc="left", fontsize=10, **_as_written(panel.title))
        axes.set_yticks(spectrum.band_at(ticks), [str(hz) for hz in ticks])
        axes.set_ylabel("Frequency (Hz)")
    rows[-1].set_xlim(-half_frame, max(len(panel.log_mel) for panel in panels) * spectrum.clock.period - half_frame)
    rows[-1].set_xlabel("Time (s)")
    figure.colorbar(image, ax=list(rows), label="Mel magnitude (dB)", aspect=12 * len(panels), pad=0.02)
    return figure


def alignment_figure(weights: np.ndarray, step_seconds: float, position_seconds: float) -> "Figure":
    """Plot attention `weights` (steps, positions), with the line on which output and source keep the same time."""
    figure = _figure((6, 5))
    axes = figure.subplots()
    extent = (0, weights.shape[0] * step_seconds, 0, weights.shape[1] * position_seconds)
    image = axes.imshow(weights.T, origin="lower", aspect="auto", cmap="magma", vmin=0, vmax=1, extent=extent)
    axes.axline((0, 0), slope=1, color="deepskyblue", linewidth=0.5, label="in time with the source")
    axes.set(xlabel="Output time (s)", ylabel="Source time (s)")
    axes.legend(loc="upper left", fontsize=8)
    figure.colorbar(image, label="Attention weight")
    return figure


def posteriorgram_figure(probabilities: np.ndarray, characters: str, frame_seconds: float) -> "Figure":
    """Plot CTC's `probabilities` (U, 1 + characters), the blank first. A large alphabet shows its likeliest only."""
    shown = np.sort(np.argsort(-probabilities.max(axis=0), kind="stable")[:_MOST_SYMBOLS])
    names = ["blank", *("space" if character == " " else character for character in characters)]
    labels = [names[symbol] for symbol in shown]
    # With less than a pixel for each frame, some spikes would not be drawn.
    figure = _figure((max(9, 2 + len(probabilities) / 85), 1.2 + 0.14 * len(shown)))
    axes = figure.subplots()
    extent = (0, len(probabilities) * frame_seconds, len(shown) - 0.5, -0.5)
    rows = probabilities.T[shown]
    image = axes.imshow(rows, aspect="auto", cmap="magma", vmin=0, vmax=1, extent=extent, interpolation="nearest")
    axes.set_yticks(range(len(shown)), labels, fontsize=8, **_as_written("".join(labels)))
    axes.set(xlabel="Time (s)", ylabel="Symbol")
    figure.colorbar(image, label="Probability", pad=0.02)
    return figure


def figure_pixels(figure: "Figure") -> np.ndarray:
    """Render a figure as RGB bytes (height, width, 3)."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas = FigureCanvasAgg(figure)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # no installed font has it
        canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]
