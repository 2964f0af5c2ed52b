"""Timbrel trains voice-conversion models. The names in `__all__` are its Python API."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from timbrel.version import __version__ as __version__


def _refuse_shadowed_packages() -> None:
    """Refuse to run if a user's file hides one of Timbrel's packages, whose names are common ones."""
    home = Path(__file__).resolve().parents[1]
    for name in ("dataset", "decoder", "model", "util"):
        spec = find_spec(name)
        if spec is not None and spec.origin and Path(spec.origin).resolve() != home / name / "__init__.py":
            raise ImportError(
                f"{spec.origin} hides Timbrel's own `{name}` package. "
                "Rename it, or work in another folder, with Timbrel in an environment of its own."
            )


_refuse_shadowed_packages()

if TYPE_CHECKING:
    from decoder.base import Block as Block
    from decoder.base import Phase as Phase
    from decoder.base import Setup as Setup
    from decoder.base import Step as Step
    from decoder.base import Trainer as Trainer
    from decoder.conditioning import Conditioning as Conditioning
    from timbrel.cloning import clone as clone
    from timbrel.converter import Converter as Converter
    from timbrel.evaluation.api import evaluate as evaluate
    from timbrel.evaluation.api import score as score
    from timbrel.speakers import find_speakers as find_speakers
    from timbrel.training.callbacks import Callback as Callback
    from timbrel.training.callbacks import Progress as Progress
    from timbrel.training.run import train as train
    from util.batch import Batch as Batch
    from util.config.settings import Settings as Settings
    from util.errors import TimbrelError as TimbrelError

# These are imported on first use, so that `timbrel --help` does not wait for torch.
_HOMES = {
    "Batch": "util.batch",
    "Block": "decoder.base",
    "Callback": "timbrel.training.callbacks",
    "Conditioning": "decoder.conditioning",
    "Converter": "timbrel.converter",
    "Phase": "decoder.base",
    "Progress": "timbrel.training.callbacks",
    "Settings": "util.config.settings",
    "Setup": "decoder.base",
    "Step": "decoder.base",
    "TimbrelError": "util.errors",
    "Trainer": "decoder.base",
    "clone": "timbrel.cloning",
    "evaluate": "timbrel.evaluation.api",
    "find_speakers": "timbrel.speakers",
    "score": "timbrel.evaluation.api",
    "train": "timbrel.training.run",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'timbrel' has no attribute '{name}'")
    return getattr(import_module(_HOMES[name]), name)
