"""What every judge is given, and where the judges' weights come from."""

from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from model.content.hub import exact_revision, is_folder
from util.audio import SPEECH_LEVEL, Audio
from util.errors import TimbrelError
from util.paths import user_path
from util.pretrained import first_line, quiet_transformers

RATE = 16000


def heard(audio: Audio) -> np.ndarray:
    """Samples (N,) at RATE and at the standard level."""
    return audio.at_level(SPEECH_LEVEL).at_rate(RATE)


def packaged_weights(package: str, file: str, requirement: str) -> tuple[Path, str]:
    """A file that its makers ship in a package, and that package's version. The package is not imported."""
    spec = find_spec(package)
    if spec is None or spec.origin is None or not (path := Path(spec.origin).parent / file).is_file():
        raise TimbrelError(f"Its weights are not installed. Run: python -m pip install {requirement}")
    return path, version(package)


def open_model(name: str, processor_class: Any) -> tuple[str, str, Any, Any]:
    """The place, exact revision, config and processor of a model on the hub or in a folder."""
    from transformers import AutoConfig

    place = str(user_path(name).resolve()) if is_folder(name) else name
    try:
        with quiet_transformers():
            config = AutoConfig.from_pretrained(place, trust_remote_code=False)
            processor = processor_class.from_pretrained(place, trust_remote_code=False)
    except Exception as error:  # from the network, the hub client or a malformed file
        raise TimbrelError(
            f"Cannot get '{name}' from a folder or the model hub. Check the name and the connection. "
            f"({first_line(error)})"
        ) from error
    return place, exact_revision(place, None), config, processor
