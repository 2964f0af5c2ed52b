"""Timbrel trains voice-conversion models. The names in `__all__` are its Python API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from timbrel.shadowing import refuse_shadowed_packages
from timbrel.version import __version__ as __version__

refuse_shadowed_packages()

if TYPE_CHECKING:
    from decoder.base import Phase, Setup, Step, Trainer
    from decoder.conditioning import Conditioning
    from timbrel.conversion.converter import Converter
    from timbrel.training.callbacks import Callback, Progress
    from timbrel.training.run import train
    from util.batch import Batch
    from util.errors import TimbrelError
    from util.settings import Settings

__all__ = [
    "Batch",
    "Callback",
    "Conditioning",
    "Converter",
    "Phase",
    "Progress",
    "Settings",
    "Setup",
    "Step",
    "TimbrelError",
    "Trainer",
    "train",
]

# Imported on first use, so that `timbrel --help` does not wait for torch.
_HOMES = {
    "Batch": "util.batch",
    "Callback": "timbrel.training.callbacks",
    "Conditioning": "decoder.conditioning",
    "Converter": "timbrel.conversion.converter",
    "Phase": "decoder.base",
    "Progress": "timbrel.training.callbacks",
    "Settings": "util.settings",
    "Setup": "decoder.base",
    "Step": "decoder.base",
    "TimbrelError": "util.errors",
    "Trainer": "decoder.base",
    "train": "timbrel.training.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'timbrel' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)
