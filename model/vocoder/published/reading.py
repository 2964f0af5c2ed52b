"""From a vocoder's name to its architecture and its exact weights."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from model.vocoder.architecture import StoredVocoder
from model.vocoder.published.bigvgan import BigVganArchitecture
from model.vocoder.published.files import ROLE, config_in, hub_config, hub_weights, weights_in
from model.vocoder.published.hifigan import HifiGanArchitecture
from model.vocoder.published.speecht5 import SpeechT5Architecture
from model.vocoder.published.vocos import VocosArchitecture
from model.vocoder.published.weights import read_weights
from util.config.parsing import MAX_SIZE, Budget, parse_yaml
from util.config.settings import parse_settings
from util.errors import TimbrelError
from util.files import user_path
from util.hub import revision_of_files

PublishedKind = VocosArchitecture | HifiGanArchitecture | SpeechT5Architecture | BigVganArchitecture

# A key that gives each kind away, in the order of asking. SpeechT5's `model_type` is not always the same.
_SIGNS: dict[str, type[PublishedKind]] = {
    "backbone": VocosArchitecture,
    "model_in_dim": SpeechT5Architecture,
    "activation": BigVganArchitecture,
    "upsample_rates": HifiGanArchitecture,
}
_ADVICE = "Choose a Vocos, HiFi-GAN or BigVGAN that takes mel spectrograms, with the config of its weights."


def read_published(name: str, revision: str | None = None) -> StoredVocoder:
    """`name` is a hub name, a folder, or a generator's file beside its config. No weights are downloaded or loaded."""
    if not name:
        raise TimbrelError("The vocoder's name is empty. Give a hub name, a folder or a generator's file.")
    try:
        if (place := user_path(name)).exists():
            # Only the folder is resolved: in the hub's cache, a file is a link that leads away from its config.
            return _read_local(place.resolve() if place.is_dir() else place.parent.resolve() / place.name, revision)
    except OSError as error:
        raise TimbrelError(f"Cannot read the vocoder '{name}': {error.strerror}. Check the path.") from error
    if place.is_absolute() or name.startswith(".") or len(place.parts) > 2:
        raise TimbrelError(f"The vocoder {name} does not exist. Name a vocoder's run, folder or file, or griffin_lim.")
    config = hub_config(name, revision)
    commit, kind = config.parent.name, read_architecture(config, name)
    return StoredVocoder(name, commit, kind, lambda: read_weights(hub_weights(name, commit, kind.weight_files), kind))


def _read_local(place: Path, revision: str | None) -> StoredVocoder:
    config = config_in(place if place.is_dir() else place.parent)
    if place == config:
        raise TimbrelError(f"{place} is the vocoder's config. Give its folder, or the generator's file.")
    architecture = read_architecture(config, str(place))
    file = weights_in(place, architecture.weight_files) if place.is_dir() else place
    revision = revision_of_files([config, file], str(place), revision, ROLE)
    return StoredVocoder(str(place), revision, architecture, partial(read_weights, file, architecture))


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
