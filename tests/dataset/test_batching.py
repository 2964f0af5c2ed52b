from dataclasses import replace

import numpy as np
import pytest

from dataset.batching import Example, collate
from decoder.conditioning import align
from util.audio.features import FrameClock
from util.audio.spectrum import Spectrum


@pytest.mark.parametrize("spectrum", [Spectrum(), Spectrum(sample_rate=22050, hop_length=256)])
def test_every_feature_of_a_late_crop_is_from_the_same_moment(spectrum):
    """Each feature holds its own time. The second spectrum's rate is no multiple of the content's."""
    content_clock, frames = FrameClock(0.02, 0.0125), 3000
    times = spectrum.clock.times(0, frames)
    features = {
        "content": content_clock.times(0, 2000)[:, None],
        "prosody": np.stack([times] * 3, axis=1),
        "mel": times[:, None],
        "wave": np.arange(frames).repeat(spectrum.hop_length).astype(np.int16),
    }
    batch = collate([Example("a", features, 0, 2901, 50, 0)], spectrum, content_clock)
    aligned = align(batch.content, batch.content_position, batch.mask)
    wave_frames = batch.wave[0, :: spectrum.hop_length] * 32768
    for found in (aligned[0, :, 0], batch.pitch[0], batch.mel[0, :, 0], wave_frames * spectrum.clock.period):
        np.testing.assert_allclose(found, times[2901:2951], atol=1e-4)


def test_crops_stay_inside_their_item_and_reach_both_its_ends():
    example = Example("a", {}, 0, 100, 60, 0)
    assert {replace(example, seed=seed).cropped(40).start for seed in range(500)} == set(range(100, 121))
    assert example.cropped(80) == example
