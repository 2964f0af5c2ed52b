"""Building a model from its settings and from what was measured on its training set."""

from collections.abc import Mapping

import torch
from torch import Tensor

from decoder.base import Setup
from model.files.budget import SizeBudget
from model.settings import ModelSettings
from model.speaker.table import SpeakerTable, TableSettings
from model.speaker.vectors import FixedVectors
from model.voice import Statistics, Voice
from util.errors import TimbrelError, is_out_of_memory


def build_model(settings: ModelSettings, statistics: Statistics) -> Voice:
    """Build a model with fresh weights, on the CPU."""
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
        alphabet=statistics.alphabet,
        content_statistics=statistics.of_content(),
    )
    trainer = settings.trainer_class(settings.decoder_settings(), setup)
    return Voice(settings, statistics, trainer)


def restore_model(settings: ModelSettings, statistics: Statistics, weights: Mapping[str, Tensor], name: str) -> Voice:
    """Build a model in eval mode with the weights of the file `name`, which may lack those only for training."""
    try:
        with SizeBudget(weights, name):
            voice = build_model(settings, statistics)
    except Exception as error:
        if is_out_of_memory(error):
            raise TimbrelError(f"The model in {name} is too large for this machine, or the file is damaged.") from error
        raise
    fresh, needed = voice.trainer.state_dict(), voice.inference_weights()
    try:
        voice.trainer.load_state_dict({**{key: fresh[key] for key in fresh.keys() - needed.keys()}, **weights})
    except RuntimeError as error:
        raise TimbrelError(
            f"The weights in {name} do not fit the {settings.trainer} that is installed here. {error}",
            "Install the version of its package that trained them.",
        ) from error
    voice.trainer.eval()
    return voice
