import numpy as np
import pytest
import torch

from model.vocoder.griffin_lim import GriffinLim, GriffinLimSettings
from tests.helpers import demo_audio
from tests.timbrel.easyvc.workspace import HOP, RATE, spectrum_of
from timbrel.easyvc.dump import SPECTRA, as_log_mel
from util.audio.spectrum import Spectrogram


def speech(samples):
    return demo_audio("john", 1).at_rate(RATE)[9000 : 9000 + samples]


def computed(name, wave, mask=None):
    spectrogram = Spectrogram(SPECTRA[name])
    return (spectrogram.magnitude if name == "vits_spec" else spectrogram.log_mel)(torch.tensor(wave), mask).numpy()


@pytest.mark.parametrize("samples", [24000, 24239, 300])
@pytest.mark.parametrize("name", SPECTRA)
@pytest.mark.slow
def test_each_spectrogram_is_as_easyvc_defines_it(name, samples):
    wave = speech(samples) + np.random.default_rng(0).normal(0, 1e-3, samples).astype(np.float32)
    found = computed(name, wave[None])[0]
    assert len(found) == SPECTRA[name].frame_count(samples) == samples // HOP + (name == "mel")
    np.testing.assert_allclose(found, as_log_mel(spectrum_of(name, wave), name), atol=1e-3)


@pytest.mark.parametrize("name", SPECTRA)
def test_floors_and_clipping_are_easyvcs_too(name):
    wave = np.r_[np.zeros(6000), np.sign(np.sin(np.arange(6000) * 2 * np.pi * 375 / RATE + 0.1))].astype(np.float32)
    expected, found = as_log_mel(spectrum_of(name, wave), name), computed(name, wave[None])[0]
    np.testing.assert_allclose(found[:10], expected[:10], atol=1e-4)
    assert found.max() == pytest.approx(expected.max(), abs=1e-3)


def test_an_item_is_reflected_at_its_own_end_whatever_the_padding():
    wave, mask = speech(20 * HOP), (torch.arange(30) < 20)[None, :, None]
    padded = np.pad(wave, (0, 10 * HOP), constant_values=np.nan)
    np.testing.assert_allclose(
        computed("vits_spec", padded[None], mask)[:, :20], computed("vits_spec", wave[None]), 1e-4
    )


@pytest.mark.parametrize("name", ["mel", "ppgvc_mel", "bigvgan_mel"])
def test_griffin_lim_puts_a_sound_back_where_it_was(name):
    time = np.arange(RATE // 2)
    wave = (np.exp(-np.square((time - 6000) / 500)) * np.sin(time / 3)).astype(np.float32)
    power = GriffinLim(GriffinLimSettings(), SPECTRA[name])(torch.tensor(computed(name, wave[None])[0])).numpy() ** 2
    assert np.average(np.arange(len(power)), weights=power) == pytest.approx(6000, abs=40)
