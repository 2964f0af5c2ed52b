"""Timbrel's safetensors files: tensors, and a JSON record that names the format. Reading one runs no code."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from util.errors import TimbrelError
from util.files import write_bytes

SUFFIX = ".safetensors"
_RECORD = "timbrel"


@dataclass(frozen=True)
class TensorFile:
    path: Path
    record: dict[str, Any]

    def tensors(self, prefix: str) -> dict[str, Tensor]:
        """Those whose names begin so, without that beginning. The others are not read."""
        try:
            with safe_open(self.path, "pt") as file:
                names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118 (it is no dict)
                return {name.removeprefix(prefix): file.get_tensor(name).clone() for name in names}
        except (OSError, SafetensorError) as error:
            raise damaged(self.path) from error


@dataclass(frozen=True)
class TensorFormat:
    name: str
    version: int

    def write(self, path: Path, record: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
        text = json.dumps({"format": self.name, "format_version": self.version, **record})
        # Copies, since safetensors refuses tensors that share memory.
        apart = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
        write_bytes(path, save(apart, {_RECORD: text}))

    def read(self, path: Path) -> TensorFile:
        try:
            with safe_open(path, "pt") as file:
                record = json.loads((file.metadata() or {}).get(_RECORD, "{}"))
        except (OSError, SafetensorError, ValueError, RecursionError) as error:
            raise damaged(path) from error
        if not isinstance(record, dict) or record.get("format") != self.name:
            raise TimbrelError(f"{path} is no {self.name} file. Other toolkits' files cannot be loaded.")
        if record.get("format_version") != self.version:
            raise TimbrelError(
                f"{path} has format {record.get('format_version')}, and this Timbrel reads up to {self.version}. "
                "Upgrade Timbrel."
            )
        return TensorFile(path, {key: record[key] for key in record.keys() - {"format", "format_version"}})


def is_tensor_file(path: Path) -> bool:
    """By its name, or by its header: eight bytes of length, then JSON."""
    try:
        with path.open("rb") as file:
            return path.suffix == SUFFIX or file.read(9)[4:] == b"\0\0\0\0{"
    except OSError:
        return False


def damaged(path: Path) -> TimbrelError:
    return TimbrelError(f"Cannot read {path}: it is cut short or damaged. Get the file again.")
