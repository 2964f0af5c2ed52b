"""A trained encoder as it is stored: in a recogniser's checkpoint, beside a decoder's, or in an exported voice."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from model.files.budget import SizeBudget
from model.files.checkpoints import find_checkpoint, read_checkpoint
from model.files.tensors import TensorFile, TensorFormat, damaged, is_tensor_file
from model.recognizer.network import Encoder
from model.recognizer.settings import EncoderSettings
from model.recognizer.trainer import RecognizerTrainer
from util.audio.spectrum import Spectrum
from util.config.settings import Settings, parse_settings
from util.errors import TimbrelError
from util.pretrained import check_shapes, shapes_of

PART = "encoder"  # its key in a file's record, and what the names of its tensors begin with
FILE_NAMES = "encoder_*.safetensors"
_FORMAT = TensorFormat("timbrel-encoder", 1)
_IN_CHECKPOINT = "student.encoder."


class EncoderArchitecture(Settings):
    spectrum: Spectrum
    sizes: EncoderSettings


@dataclass(frozen=True, eq=False)
class StoredEncoder:
    path: Path
    architecture: EncoderArchitecture
    weights: dict[str, Tensor]

    @classmethod
    def read(cls, place: Path) -> "StoredEncoder":
        """From a recogniser's run or checkpoint, with the averaged weights, or from the copy in a decoder's run."""
        if is_tensor_file(place):
            return cls.of_file(_FORMAT.read(place))
        contents = read_checkpoint(path := find_checkpoint(place), ["config", "model", "ema"])
        config, weights = contents["config"], {**contents["model"], **contents["ema"]}
        if config["trainer"] != RecognizerTrainer.__name__:
            raise TimbrelError(
                f"{place} holds a {config['trainer']}, and no recogniser. Give a run of configs/recognizer.yaml."
            )
        sizes = {"spectrum": config["spectrum"], "sizes": config["decoder_params"]["encoder"]}
        own = {name.removeprefix(_IN_CHECKPOINT): weights[name] for name in weights if name.startswith(_IN_CHECKPOINT)}
        return cls(path, parse_settings(EncoderArchitecture, sizes), own)

    @classmethod
    def of_file(cls, file: TensorFile) -> "StoredEncoder":
        try:
            architecture = parse_settings(EncoderArchitecture, file.record.get(PART) or {})
        except TimbrelError as error:
            raise damaged(file.path) from error
        return cls(file.path, architecture, file.tensors(f"{PART}."))

    @cached_property
    def revision(self) -> str:
        """A digest of the weights alone, so that it is the same in every file and whatever settings are added."""
        digest = hashlib.sha256()
        for name in sorted(self.weights):
            digest.update(name.encode() + self.weights[name].float().numpy().astype("<f4").tobytes())
        return digest.hexdigest()[:40]

    def network(self) -> Encoder:
        """On the CPU, in eval mode."""
        # A run's own random numbers must not depend on its encoder.
        with torch.random.fork_rng(devices=[]), SizeBudget(self.weights, str(self.path)):
            encoder = Encoder(self.architecture.sizes, self.architecture.spectrum)
        try:
            check_shapes(self.weights, shapes_of(encoder))
        except ValueError as error:
            raise damaged(self.path) from error
        encoder.load_state_dict(self.weights)
        return encoder.eval()

    def copy_into(self, folder: Path) -> TensorFile:
        path = folder / _file_name(self.revision)
        tensors = {f"{PART}.{name}": weight for name, weight in self.weights.items()}
        _FORMAT.write(path, {PART: self.architecture.model_dump(mode="json")}, tensors)
        return _FORMAT.read(path)


def find_copy(checkpoint: Path, revision: str) -> TensorFile | None:
    """In the run's folder, or beside a checkpoint that has been copied out of it."""
    paths = (folder / _file_name(revision) for folder in checkpoint.resolve().parents[:2])
    return next((_FORMAT.read(path) for path in paths if path.is_file()), None)


def _file_name(revision: str) -> str:
    return FILE_NAMES.replace("*", revision[:8])
