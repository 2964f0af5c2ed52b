"""The vocoder that a run of VocoderTrainer has left."""

from pathlib import Path
from typing import Literal

from torch import nn

from model.files.checkpoints import find_checkpoint, read_checkpoint
from model.vocoder.architecture import BaseArchitecture, StoredVocoder
from model.vocoder.trainable.generator import Generator
from model.vocoder.trainable.settings import GeneratorSettings
from model.vocoder.trainable.trainer import VocoderTrainer
from util.config.settings import parse_settings
from util.errors import TimbrelError

_PREFIX = "generator."


class TrainedArchitecture(BaseArchitecture):
    takes_f0 = True

    type: Literal["timbrel"] = "timbrel"
    generator: GeneratorSettings

    def rough_weight_count(self) -> int:
        return 2 * self.generator.channels * self.generator.filter_channels * self.generator.layers

    def build(self) -> nn.Module:
        return Generator(self.generator, self.spectrum)


def read_trained(place: Path) -> StoredVocoder:
    """From a run's folder or a checkpoint, with the averaged weights."""
    contents = read_checkpoint(find_checkpoint(place), ["config", "model", "ema"])
    config = contents["config"]
    if config["trainer"] != VocoderTrainer.__name__:
        raise TimbrelError(f"{place} holds a {config['trainer']}, and no vocoder. Give a run of configs/vocoder.yaml.")
    sizes = {"spectrum": config["spectrum"], "generator": config["decoder_params"]["generator"]}
    weights = {**contents["model"], **contents["ema"]}
    own = {name.removeprefix(_PREFIX): weight for name, weight in weights.items() if name.startswith(_PREFIX)}
    return StoredVocoder(str(place.resolve()), None, parse_settings(TrainedArchitecture, sizes), lambda: own)
