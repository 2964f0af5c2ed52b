from itertools import pairwise

import numpy as np
import pytest
import torch
from transformers.audio_utils import mel_filter_bank, spectrogram, window_function

from tests.helpers import tone
from util.audio.spectrum import Spectrogram, Spectrum
from util.plots import Panel, figure_pixels, spectrogram_figure


def test_log_mel_agrees_with_an_independent_implementation():
    wave = np.random.default_rng(0).normal(0, 0.1, 3333).astype(np.float32)
    expected = spectrogram(
        wave,
        window_function(640, frame_length=1024),
        frame_length=1024,
        hop_length=160,
        pad_mode="constant",
        mel_filters=mel_filter_bank(513, 80, 0, 8000, 16000, "slaney", "slaney"),
        log_mel="log",
    )
    np.testing.assert_allclose(Spectrogram(Spectrum()).log_mel(torch.tensor(wave)[None])[0].T, expected, atol=1e-3)


@pytest.mark.parametrize(("samples", "frames"), [(1, 1), (160, 1), (161, 2), (1600, 10)])
def test_frames_just_cover_the_samples(samples, frames):
    assert Spectrogram(Spectrum()).log_mel(torch.zeros(1, samples)).shape == (1, frames, 80)


@pytest.mark.parametrize("hz", [200, 950, 3000, 7000])
def test_a_frequency_is_drawn_on_the_band_where_it_sounds(hz):
    spectrum = Spectrum(fmin=60, fmax=7600)
    sine = torch.sin(2 * torch.pi * hz * torch.arange(4000) / 16000)
    loudest = Spectrogram(spectrum).log_mel(sine[None])[0, 12].argmax().item()
    assert abs(spectrum.band_at(np.array(hz)) - loudest) < 0.6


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
