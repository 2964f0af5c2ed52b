"""Timbrel's safetensors files: tensors, and a JSON record that names the format. Reading one runs no code."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from model.files.migrations import header, migrate
from util.errors import TimbrelError
from util.files import write_bytes

SUFFIX = ".safetensors"
_RECORD, _DIGEST = "timbrel", "timbrel_sha256"


@dataclass(frozen=True)
class TensorFile:
    """A file whose record has been read and migrated. Its tensors are read on demand."""

    path: Path
    record: dict[str, Any]

    def tensors(self, prefix: str) -> dict[str, Tensor]:
        """Read the tensors whose names begin with `prefix`, and return them without it."""
        try:
            with safe_open(self.path, "pt") as file:
                names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118 (it is no dict)
                return {name.removeprefix(prefix): file.get_tensor(name).clone() for name in names}
        except (OSError, SafetensorError) as error:
            raise damaged(self.path) from error


@dataclass(frozen=True)
class TensorFormat:
    """A kind of file, by its name in `migrations`."""

    name: str
    has_digest: bool = False  # of the tensors. safetensors has no checksum, and would take flipped bits for weights.

    def write(self, path: Path, record: Mapping[str, Any], tensors: Mapping[str, Tensor], replace: bool = True) -> None:
        text = json.dumps({**header(self.name), **record})
        # Copies, since safetensors refuses tensors that share memory.
        apart = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
        digest = {_DIGEST: _digest(apart, apart.__getitem__)} if self.has_digest else {}
        write_bytes(path, save(apart, {_RECORD: text, **digest}), replace=replace)

    def read(self, path: Path, verifies: bool = True) -> TensorFile:
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                record = json.loads(metadata.get(_RECORD, "{}"))
                if verifies and _DIGEST in metadata and metadata[_DIGEST] != _digest(file.keys(), file.get_tensor):
                    raise damaged(path)
        except (OSError, SafetensorError, ValueError, RecursionError) as error:
            raise damaged(path) from error
        found = record.get("format") if isinstance(record, dict) else None
        if found != self.name and str(found).startswith("timbrel-"):
            remedy = f"Train a voice from it with base={path}." if found == "timbrel-base" else "Give another file."
            raise TimbrelError(f"{path} is a {found} file, and no {self.name} file.", remedy, key="base")
        if found != self.name:
            raise TimbrelError(f"{path} is no {self.name} file. Other toolkits' files cannot be loaded.")
        del record["format"]
        return TensorFile(path, migrate(self.name, record.pop("format_version", None), record, path))


def _digest(names: Iterable[str], tensor_of: Callable[[str], Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(names):
        tensor = tensor_of(name)
        digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def format_of(path: Path) -> str | None:
    """Return the format's name, which is empty for another program's file and None for an unreadable one."""
    try:
        with safe_open(path, "pt") as file:
            return str(json.loads((file.metadata() or {}).get(_RECORD, "{}")).get("format", ""))
    except (OSError, SafetensorError, ValueError, RecursionError, AttributeError):
        return None


def is_tensor_file(path: Path) -> bool:
    """Tell a safetensors file by its suffix, or by its header of eight bytes of length and then JSON."""
    try:
        with path.open("rb") as file:
            return path.suffix == SUFFIX or file.read(9)[4:] == b"\0\0\0\0{"
    except OSError:
        return False


def damaged(path: Path) -> TimbrelError:
    return TimbrelError(f"Cannot read {path}: it is cut short or damaged.", "Get the file again.")
