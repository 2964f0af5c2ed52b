import numpy as np
import pytest
import torch
from transformers.audio_utils import mel_filter_bank, spectrogram, window_function

from util.audio.spectrum import Spectrogram, Spectrum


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
