import pytest
import torch

from model.vocoder.griffin_lim import Banded
from util.audio.spectrum import Spectrum


@pytest.mark.parametrize("spectrum", [Spectrum(), Spectrum(n_mels=20, fmin=300, fmax=3000)])
def test_its_products_are_the_dense_ones(spectrum):
    matrix = spectrum.mel_filters()
    bins, bands = (torch.randn(7, size) for size in matrix.shape)
    torch.testing.assert_close(Banded(matrix).after(bins), bins @ matrix)
    torch.testing.assert_close(Banded(matrix).transposed_after(bands), bands @ matrix.T)
