from types import SimpleNamespace

import numpy as np
import pytest

from dataset.statistics import excerpts
from util.audio.features import FrameClock
from util.audio.spectrum import Spectrum


@pytest.mark.parametrize("spectrum", [Spectrum(), Spectrum(sample_rate=22050, hop_length=256)])
def test_joined_features_stay_in_step(spectrum):
    """Each frame holds its own time, and a thousand for each recording."""
    content_clock = FrameClock(0.02, 0.0125)

    def read(key, names):
        clocks = {"content": content_clock, "mel": spectrum.clock}
        return {name: 1000 * key + clocks[name].times(0, int((2 + key) / clocks[name].period)) for name in names}

    corpus = SimpleNamespace(content_clock=content_clock, spectrum=spectrum, store=SimpleNamespace(read=read))
    found = excerpts(corpus, [SimpleNamespace(audio_hash=key) for key in range(9)], 1000, ["mel"])
    assert len(found["content"]) == 1000
    places = spectrum.clock.positions(content_clock.times(0, 1000)).round().astype(int).clip(0, len(found["mel"]) - 1)
    assert np.mean(np.abs(found["mel"][places] - found["content"]) < 1.01 * spectrum.clock.period) > 0.99
