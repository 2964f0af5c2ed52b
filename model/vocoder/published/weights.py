"""Reading a published vocoder's weights without running any code, and checking them against its architecture."""

import re
import zipfile
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from model.vocoder.architecture import PublishedArchitecture
from util.errors import TimbrelError, is_out_of_memory, name_few
from util.pretrained import check_shapes, shapes_of

# Under weight normalisation a weight is saved as a direction and a length, under torch's old or new names.
_DIRECTION = re.compile(r"\.(weight_v|parametrizations\.weight\.original1)$")
_LENGTH = re.compile(r"\.(weight_g|parametrizations\.weight\.original0)$")


def read_weights(path: Path, architecture: PublishedArchitecture) -> dict[str, Tensor]:
    """Return exactly the weights of `architecture.build()`, in float32 and with weight normalisation folded in."""
    stored = _read_tensors(path)
    with torch.device("meta"):
        shapes = shapes_of(architecture.build())
    try:
        named = architecture.adopt(stored)
        lengths = {_LENGTH.sub(".weight", name): named.pop(name) for name in list(named) if _LENGTH.search(name)}
        normalised = {_DIRECTION.sub(".weight", name) for name in named if _DIRECTION.search(name)}
        if halves := normalised ^ lengths.keys():
            raise ValueError(f"only half of a normalised weight is there: {name_few(halves)}.")
        weights = {_DIRECTION.sub(".weight", name): weight for name, weight in named.items()}
        # This comes before any arithmetic, since a small file can hold a view of any size.
        check_shapes(weights, shapes)
        return {name: _folded(name, weight, lengths.get(name)) for name, weight in weights.items()}
    except ValueError as error:
        raise TimbrelError(
            f"The weights in {path} do not fit the network of their config: {error} "
            "Use a generator's weights, with the config that came with them."
        ) from error


def _read_tensors(path: Path) -> dict[str, Tensor]:
    try:
        content = load_file(path) if path.suffix == ".safetensors" else _unpickle(path)
    except Exception as error:  # from the file system, safetensors, zipfile or any step of unpickling
        if is_out_of_memory(error):
            raise
        raise TimbrelError(
            f"Cannot read {path}: it is cut short, damaged, or holds more than weights, which is unsafe to load. "
            "Get the generator's file again."
        ) from error
    tensors = content.get("generator", content) if isinstance(content, dict) else None
    if not isinstance(tensors, dict) or not all(_is_weight(name, value) for name, value in tensors.items()):
        raise TimbrelError(f"{path} does not hold a generator's weights. Give the generator's file.")
    return dict(tensors)


def _unpickle(path: Path) -> Any:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > path.stat().st_size:
                raise ValueError("torch.save does not compress, and this could unfold to any size")
    return torch.load(path, map_location="cpu", weights_only=True)


def _is_weight(name: Any, value: Any) -> bool:
    is_plain = isinstance(value, Tensor) and value.layout == torch.strided and not value.is_meta
    return isinstance(name, str) and is_plain and value.is_floating_point()


def _folded(name: str, weight: Tensor, length: Tensor | None) -> Tensor:
    weight = weight.detach().to(torch.float32, copy=True, memory_format=torch.contiguous_format)
    if length is not None:
        norm = torch.norm_except_dim(weight)
        if length.shape != norm.shape:
            raise ValueError(f"the lengths of {name} have the shape {tuple(length.shape)}, not {tuple(norm.shape)}.")
        weight *= length.detach().float() / norm
    if not weight.isfinite().all():
        raise ValueError(f"{name} holds values that are not finite.")
    return weight
