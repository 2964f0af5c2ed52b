"""Building a model from its settings and from what was measured on its training set."""

import torch

from decoder.base import Setup
from model.settings import ModelSettings
from model.speaker.table import SpeakerTable, TableSettings
from model.speaker.vectors import FixedVectors
from model.voice import Statistics, Voice


def build_model(settings: ModelSettings, statistics: Statistics) -> Voice:
    """A voice with fresh weights, on the CPU."""
    speakers = (
        SpeakerTable(settings.speaker, statistics.speakers)
        if isinstance(settings.speaker, TableSettings)
        else FixedVectors(statistics.speaker_vectors)
    )
    setup = Setup(
        spectrum=settings.spectrum,
        content_dim=statistics.content_dim,
        speaker_encoder=speakers,
        speaker_dim=speakers.vectors.size(1),
        mel_mean=torch.tensor(statistics.mel_mean),
        mel_deviation=torch.tensor(statistics.mel_deviation),
        prosody_inputs=settings.prosody_inputs,
        prosody_bins=settings.prosody_bins,
        units=torch.tensor(statistics.units) if statistics.units else None,
    )
    trainer = settings.trainer_class(settings.decoder_settings(), setup)
    return Voice(settings, statistics, trainer)
