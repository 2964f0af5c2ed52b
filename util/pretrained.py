"""Loading published weights: quietly, whole, and without running the code that comes with them."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from util.errors import TimbrelError, name_few
from util.hub import downloading
from util.log import activity, shows_bars

_PRETRAINING_ONLY = "masked_spec_embed"
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")

Shapes = Mapping[str, tuple[int, ...]]


def load_network(model_class: Any, name: str, advice: str, unused: Collection[str] = (), **options: Any) -> Any:
    """Load a transformers model in float32 and eval mode. `advice` ends any error; `unused` weights may be absent."""
    # Else transformers fetches a second, unpinned copy of a model that has only .bin weights, in a thread.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    try:
        with (
            quiet_transformers(),
            activity(f"Loading {name}"),
            downloading(name, _WEIGHT_FILES, options.get("revision")),
        ):
            network, report = model_class.from_pretrained(
                name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True, **options
            )
    except Exception as error:  # from the network, the hub client, safetensors or torch
        # The library's own words are for a programmer, so they count as part of the remedy.
        remedy = f"{first_line(error)} {advice}"
        raise TimbrelError(f"Cannot download or load the weights of '{name}'.", remedy, "download") from error
    # transformers fills absent weights with noise.
    if absent := sorted(key for key in report["missing_keys"] if not key.endswith((_PRETRAINING_ONLY, *unused))):
        raise TimbrelError(f"'{name}' lacks weights, such as {absent[0]}. Choose a complete model.")
    return network.eval()


def packaged_weights(package: str, file: str, requirement: str) -> tuple[Path, str]:
    """Return the path of a file that a package ships, and the package's version, without importing it."""
    spec = find_spec(package)
    if spec is None or spec.origin is None or not (path := Path(spec.origin).parent / file).is_file():
        raise TimbrelError(f"The weights in {package} are not installed. Run: python -m pip install {requirement}")
    return path, version(package)


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Silence transformers, whose report lists every layer that is left out on purpose, and whose bars ignore pipes."""
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if not shows_bars():
        logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def shapes_of(network: nn.Module) -> Shapes:
    return {name: tuple(weight.shape) for name, weight in network.state_dict().items()}


def check_shapes(weights: Mapping[str, Tensor], shapes: Shapes) -> None:
    """Raise ValueError for the first difference between the weights and the shapes that a network needs."""
    if missing := shapes.keys() - weights.keys():
        raise ValueError(f"they lack {name_few(missing)}.")
    if extra := weights.keys() - shapes.keys():
        raise ValueError(f"it has no place for {name_few(extra)}.")
    for name, shape in shapes.items():
        if weights[name].shape != shape:
            raise ValueError(f"{name} has the shape {tuple(weights[name].shape)}, not {shape}.")
