"""A trained encoder as it is stored: in its own checkpoint or base, beside a decoder's, or in an exported voice."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from pydantic import PositiveInt, PrivateAttr
from torch import Tensor

from model.causal.network import CausalEncoder
from model.causal.settings import CausalSizes
from model.causal.trainer import CausalEncoderTrainer
from model.files.budget import SizeBudget
from model.files.checkpoints import Checkpoint, find_checkpoint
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
_ADVICE = f"A trained voice has a copy in its run's folder, {FILE_NAMES}: put that beside its checkpoint."
_FORMAT = TensorFormat("timbrel-encoder")
_IN_TRAINER = {RecognizerTrainer.__name__: "student.encoder.", CausalEncoderTrainer.__name__: "encoder."}


class RecognizerArchitecture(Settings):
    spectrum: Spectrum
    sizes: EncoderSettings


class CausalArchitecture(Settings):
    sizes: CausalSizes
    content_dim: PositiveInt
    teacher: dict[str, Any]  # the `content` of its run


Architecture = RecognizerArchitecture | CausalArchitecture


@dataclass(frozen=True, eq=False)
class StoredEncoder:
    """The architecture and weights of a recogniser's encoder or a causal encoder, and the file they came from."""

    path: Path
    architecture: Architecture
    weights: dict[str, Tensor]

    @classmethod
    def read(cls, place: Path) -> "StoredEncoder":
        """Read the averaged weights of an encoder's run or checkpoint, or the copy in a decoder's run."""
        if is_tensor_file(place):
            return cls.of_file(_FORMAT.read(place))
        checkpoint = Checkpoint.load(path := find_checkpoint(place))
        return cls._of_trainer(path, checkpoint.config, checkpoint.model | checkpoint.ema)

    @classmethod
    def of_base(cls, file: TensorFile) -> "StoredEncoder":
        """Read an encoder's base, or the encoder that a decoder's base brings along."""
        if file.record.get(PART):
            return cls.of_file(file)
        return cls._of_trainer(file.path, file.record.get("settings", {}), file.tensors("model."))

    @classmethod
    def _of_trainer(cls, path: Path, config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> "StoredEncoder":
        if (prefix := _IN_TRAINER.get(config.get("trainer", ""))) is None:
            raise TimbrelError(
                f"{path} holds a {config.get('trainer')}, and no recogniser or causal encoder.",
                "Give a run of configs/recognizer.yaml or configs/causal_encoder.yaml.",
                key="content.name",
            )
        own = {name.removeprefix(prefix): weights[name] for name in weights if name.startswith(prefix)}
        sizes = config["decoder_params"]["encoder"]
        if config["trainer"] == RecognizerTrainer.__name__:
            return cls(
                path, parse_settings(RecognizerArchitecture, {"spectrum": config["spectrum"], "sizes": sizes}), own
            )
        causal = {"sizes": sizes, "content_dim": len(own["content_mean"]), "teacher": config["content"]}
        return cls(path, parse_settings(CausalArchitecture, causal), own)

    @classmethod
    def of_file(cls, file: TensorFile) -> "StoredEncoder":
        try:
            given = file.record.get(PART) or {}
            architecture: Architecture = (
                parse_settings(CausalArchitecture, given)
                if "teacher" in given
                else parse_settings(RecognizerArchitecture, given)
            )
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

    def network(self) -> Encoder | CausalEncoder:
        """Build the encoder with its weights, on the CPU and in eval mode."""
        # A run's own random numbers must not depend on its encoder.
        with torch.random.fork_rng(devices=[]), SizeBudget(self.weights, str(self.path)):
            kind = self.architecture
            encoder = (
                CausalEncoder(kind.sizes, kind.content_dim)
                if isinstance(kind, CausalArchitecture)
                else Encoder(kind.sizes, kind.spectrum)
            )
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
    """Find an encoder's copy in the checkpoint's run, or beside a checkpoint that has been copied out of it."""
    paths = (folder / _file_name(revision) for folder in checkpoint.resolve().parents[:2])
    return next((_FORMAT.read(path) for path in paths if path.is_file()), None)


def _file_name(revision: str) -> str:
    return FILE_NAMES.replace("*", revision[:8])


class OwnEncoderSettings(Settings):
    """Names an encoder that Timbrel has trained. It may train on or be deleted, so each voice keeps a copy."""

    name: str
    revision: str | None = None
    _copy: TensorFile | None = PrivateAttr(default=None)

    def pinned(self) -> Self:
        return self.model_copy(update={"revision": self.open().revision})

    def kept_in(self, file: TensorFile | None) -> Self:
        """Return these settings with `file` as the copy that is read in place of `name`."""
        settings = self.model_copy()
        settings._copy = file
        return settings

    def open(self) -> StoredEncoder:
        try:
            stored = self._named() if self._copy is None else StoredEncoder.of_file(self._copy)
            if self.revision not in (None, stored.revision):
                raise TimbrelError(
                    f"{stored.path} has changed: its revision is {stored.revision}, not {self.revision}."
                )
        except TimbrelError as error:
            if self.revision is not None and self._copy is None:
                raise TimbrelError(f"Cannot load the content encoder. {error.problem.cause}", _ADVICE) from error
            raise error.prefixed("Cannot load the content encoder.") from error
        return stored

    def _named(self) -> StoredEncoder:
        return StoredEncoder.read(Path(self.name))
