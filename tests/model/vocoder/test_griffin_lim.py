import numpy as np
import pytest
import torch

from dataset.extractors import MelExtractor
from dataset.recordings import DEMO_CORPUS
from model.prosody.swift import SwiftF0Settings
from model.vocoder.base import F0
from model.vocoder.griffin_lim import Banded, GriffinLim, GriffinLimSettings, Stft
from util.audio.core import Audio
from util.audio.reader import read_audio
from util.audio.spectrum import Spectrogram, Spectrum


def test_griffin_lim_gives_audio_with_the_mel_asked_for_and_the_same_twice():
    mel = torch.from_numpy(MelExtractor(Spectrum())(read_audio(DEMO_CORPUS / "john" / "demo_001.opus")))
    vocoder = GriffinLim(GriffinLimSettings(), Spectrum())
    wave = vocoder(mel)
    found = Spectrogram(Spectrum()).log_mel(wave[None])[0]
    assert (found - mel).abs().mean() < 0.5 * (mel[1:] - mel[:-1]).abs().mean()  # a frame's shift would be far worse
    assert torch.equal(vocoder(mel), wave)


@pytest.mark.parametrize("frames", [1, 2, 7, 8])
def test_griffin_lim_takes_any_number_of_frames(frames):
    wave = GriffinLim(GriffinLimSettings(iterations=2), Spectrum(fmin=80, fmax=7000))(torch.full((frames, 80), -4.0))
    assert wave.shape == (160 * frames,) and wave.isfinite().all()


def test_starting_from_the_known_pitch_keeps_it_better():
    audio, tracker = read_audio(DEMO_CORPUS / "john" / "demo_001.opus"), SwiftF0Settings().build(Spectrum())
    mel, prosody = torch.from_numpy(MelExtractor(Spectrum())(audio)), tracker(audio)

    def error(f0):
        found = tracker(Audio(GriffinLim(GriffinLimSettings(), Spectrum())(mel, f0).numpy(), 16000))
        return np.median(np.abs(np.log(found[:, 0] / prosody[:, 0]))[prosody[:, 1] > 0])

    assert error(F0.of(prosody)) < 0.7 * error(None)


@pytest.mark.parametrize("sizes", [(1024, 160, 640), (1024, 256, 1024), (512, 110, 333)])
@pytest.mark.parametrize("frames", [1, 20])
def test_its_transform_has_torchs_magnitudes_and_an_exact_inverse(sizes, frames):
    n_fft, hop, width = sizes
    transform, wave = (
        Stft(Spectrum(n_fft=n_fft, hop_length=hop, win_length=width), frames),
        torch.randn(frames * hop),
    )
    expected = torch.stft(wave, *sizes, torch.hann_window(width), pad_mode="constant", return_complex=True).T
    torch.testing.assert_close(transform.analyse(wave).abs(), expected.abs(), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(transform.synthesise(transform.analyse(wave)), wave, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("spectrum", [Spectrum(), Spectrum(n_mels=20, fmin=300, fmax=3000)])
def test_the_banded_products_are_the_dense_ones(spectrum):
    matrix = spectrum.mel_filters()
    bins, bands = (torch.randn(7, size) for size in matrix.shape)
    torch.testing.assert_close(Banded(matrix).multiply(bins), bins @ matrix)
    torch.testing.assert_close(Banded(matrix.T).multiply(bands), bands @ matrix.T)
