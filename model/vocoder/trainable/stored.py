"""Reading the vocoder that a run of VocoderTrainer has trained."""

from pathlib import Path
from typing import Literal

from torch import nn

from model.files.checkpoints import Checkpoint, find_checkpoint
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
    """Read the averaged weights from a run's folder or a checkpoint."""
    checkpoint = Checkpoint.load(find_checkpoint(place))
    config, weights = checkpoint.config, checkpoint.model | checkpoint.ema
    if config["trainer"] != VocoderTrainer.__name__:
        cause = f"{place} holds a {config['trainer']}, and no vocoder."
        raise TimbrelError(cause, "Give a run of configs/vocoder.yaml.", key="vocoder")
    sizes = {"spectrum": config["spectrum"], "generator": config["decoder_params"]["generator"]}
    own = {name.removeprefix(_PREFIX): weight for name, weight in weights.items() if name.startswith(_PREFIX)}
    return StoredVocoder(str(place.resolve()), None, parse_settings(TrainedArchitecture, sizes), lambda: own)
