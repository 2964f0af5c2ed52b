"""A recording through a model's spectrum and vocoder alone."""

import torch

from dataset.extraction import MelExtractor, extract
from model.settings import ModelSettings
from model.vocoder.base import Melody, Vocoder
from util.audio import Audio


def resynthesised(audio: Audio, settings: ModelSettings, vocoder: Vocoder) -> Audio:
    """As long and as loud as it was."""
    spectrum = settings.spectrum
    features = extract(audio, {"mel": MelExtractor(spectrum), "prosody": settings.prosody.build(spectrum)})
    wave = vocoder(torch.from_numpy(features["mel"]), Melody.of(features["prosody"]))
    return Audio(wave.numpy()[: audio.length_at(spectrum.sample_rate)], spectrum.sample_rate).at_level(audio.level())
