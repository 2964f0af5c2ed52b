"""The kinds of published vocoder, and telling one from its config file."""

import json
from pathlib import Path
from typing import Any

import yaml

from model.vocoder.published.bigvgan import BigVganArchitecture
from model.vocoder.published.hifigan import HifiGanArchitecture
from model.vocoder.published.speecht5 import SpeechT5Architecture
from model.vocoder.published.vocos import VocosArchitecture
from util.errors import TimbrelError
from util.settings import parse_settings
from util.typed_yaml import MAX_SIZE, Budget, parse_yaml

PublishedKind = VocosArchitecture | HifiGanArchitecture | SpeechT5Architecture | BigVganArchitecture

# A key that gives each kind away, in the order of asking. SpeechT5's `model_type` is not always the same.
_SIGNS: dict[str, type[PublishedKind]] = {
    "backbone": VocosArchitecture,
    "model_in_dim": SpeechT5Architecture,
    "activation": BigVganArchitecture,
    "upsample_rates": HifiGanArchitecture,
}
_ADVICE = "Choose a Vocos, HiFi-GAN or BigVGAN that takes mel spectra, with the config that came with its weights."


def read_architecture(path: Path, name: str) -> PublishedKind:
    """From the config file of the vocoder that the user calls `name`."""
    refusal = f"Cannot use the {path.name} of the vocoder '{name}':"
    try:
        config = _parse(path)
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise TimbrelError(f"{refusal} it is unreadable, damaged or too large. Get that file again.") from error
    kind = next((kind for key, kind in _SIGNS.items() if isinstance(config, dict) and key in config), None)
    if kind is None:
        raise TimbrelError(f"{refusal} it describes no known vocoder. {_ADVICE}")
    try:
        return parse_settings(kind, kind.fields_from(config))
    except KeyError as error:
        raise TimbrelError(f"{refusal} it lacks {error.args[0]}. {_ADVICE}") from error
    except (ValueError, TimbrelError) as error:
        raise TimbrelError(f"{refusal} {error} {_ADVICE}") from error


def _parse(path: Path) -> Any:
    if path.stat().st_size > MAX_SIZE:
        raise ValueError("too large")
    text = path.read_text(encoding="utf-8-sig")
    return json.loads(text) if path.suffix == ".json" else parse_yaml(text, Budget())
