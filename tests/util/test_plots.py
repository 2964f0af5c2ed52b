from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy.ndimage import label

from tests.helpers import tone
from util.audio.spectrum import Spectrogram, Spectrum
from util.plots import Panel, figure_pixels, posteriorgram_figure, spectrogram_figure


def test_panels_have_labelled_axes_a_pitch_contour_and_one_colour_scale():
    mel = Spectrogram(Spectrum()).log_mel(torch.from_numpy(tone(200, 0.3).samples)[None])[0].numpy()
    pitch = np.full(len(mel), 200.0)
    figure = spectrogram_figure([Panel("real", mel, pitch), Panel(r"$\bad$ 名", mel - 3, pitch)], Spectrum())
    top, bottom, *contours, colour_bar = figure.axes
    assert top.images[0].get_clim() == bottom.images[0].get_clim()
    assert (bottom.get_xlabel(), bottom.get_ylabel()) == ("Time (s)", "Frequency (Hz)")
    assert "dB" in colour_bar.get_ylabel()
    for axes in contours:
        np.testing.assert_allclose(axes.lines[0].get_ydata(), pitch)
    assert figure_pixels(figure).std() > 0


@pytest.mark.parametrize(("rate", "bands"), [(8000, 40), (16000, 80), (24000, 80), (48000, 128)])
def test_at_any_rate_a_low_f0_is_clear_of_the_axis_and_no_labels_touch(rate, bands):
    spectrum = Spectrum(sample_rate=rate, n_mels=bands, n_fft=2048)
    figure = spectrogram_figure([Panel("bass", np.zeros((50, bands)), np.linspace(70, 140, 50))], spectrum)
    figure_pixels(figure)
    heights = [
        figure.axes[1].transLimits.transform(figure.axes[1].transScale.transform((0, hz)))[1] for hz in (70, 140)
    ]
    assert heights[0] > 0.05 and heights[1] - heights[0] > 0.3
    boxes = [label.get_window_extent() for label in figure.axes[0].get_yticklabels()]
    assert len(boxes) > 2 and not any(one.overlaps(other) for one, other in pairwise(boxes))


@pytest.mark.parametrize("frames", [100, 590, 1000, 2000])
def test_a_posteriorgram_draws_every_spike(frames):
    probabilities = np.zeros((frames, 3))
    probabilities[5:-5:2, 1] = 1
    pixels = figure_pixels(posteriorgram_figure(probabilities, "ab", 0.02)).astype(int)
    is_spike = np.abs(pixels - (252, 253, 191)).sum(axis=2) < 6  # the top of the colour map
    assert max(label(row)[1] for row in is_spike) == probabilities.sum()


def test_symbols_that_the_default_font_lacks_are_drawn_in_another():
    """Another of Matplotlib's own fonts has these two letters. As boxes, they would look the same."""
    letters = "\N{MATHEMATICAL SCRIPT CAPITAL A}\N{MATHEMATICAL SCRIPT CAPITAL C}"
    first, second = (figure_pixels(posteriorgram_figure(np.ones((9, 2)), letter, 0.02)) for letter in letters)
    assert first.shape == second.shape and (first != second).any()
