"""Finding a published vocoder's config and weights, on disk or on the hub, and reading its architecture."""

import json
import re
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from model.vocoder.architecture import StoredVocoder
from model.vocoder.published.hifigan import BigVganArchitecture, HifiGanArchitecture, SpeechT5Architecture
from model.vocoder.published.vocos import VocosArchitecture
from model.vocoder.published.weights import read_weights
from util.config.parsing import MAX_SIZE, Budget, parse_yaml
from util.config.settings import parse_settings
from util.errors import TimbrelError, name_few
from util.files import user_path
from util.hub import Role, hub_file, revision_of_files

PublishedKind = VocosArchitecture | HifiGanArchitecture | SpeechT5Architecture | BigVganArchitecture

# The first of these keys that a config has tells its kind. SpeechT5's `model_type` is not always the same.
_KINDS: dict[str, type[PublishedKind]] = {
    "backbone": VocosArchitecture,
    "model_in_dim": SpeechT5Architecture,
    "activation": BigVganArchitecture,
    "upsample_rates": HifiGanArchitecture,
}
_ADVICE = "Choose a Vocos, HiFi-GAN or BigVGAN that takes mel spectrograms, with the config of its weights."
_CONFIGS = ("config.json", "config.yaml")
# This matches names such as generator_v1 and g_02500000. HiFi-GAN's do_02500000 holds the discriminators.
_GENERATOR = re.compile(r"g_\d+|generator(_v\d+)?|(?!do_|.*discriminator).+\.(pt|pth|bin|ckpt|safetensors)")
_ROLE = Role("vocoder", "vocoder", "Without the hub, give a folder that holds its config and weights.")


def read_published(name: str, revision: str | None = None) -> StoredVocoder:
    """Open a vocoder by hub name, folder or generator's file. Its weights are not yet downloaded or loaded."""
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
    config = hub_file(name, _CONFIGS, revision, _ROLE)
    commit, kind = config.parent.name, read_architecture(config, name)
    return StoredVocoder(name, commit, kind, lambda: read_weights(_hub_weights(name, commit, kind.weight_files), kind))


def _read_local(place: Path, revision: str | None) -> StoredVocoder:
    config = _config_in(place if place.is_dir() else place.parent)
    if place == config:
        raise TimbrelError(f"{place} is the vocoder's config. Give its folder, or the generator's file.")
    architecture = read_architecture(config, str(place))
    file = _weights_in(place, architecture.weight_files) if place.is_dir() else place
    revision = revision_of_files([config, file], str(place), revision, _ROLE)
    return StoredVocoder(str(place), revision, architecture, partial(read_weights, file, architecture))


def read_architecture(path: Path, name: str) -> PublishedKind:
    """Read the config file of the vocoder that the user calls `name`."""
    refusal = f"Cannot use the {path.name} of the vocoder '{name}':"
    try:
        config = _parse(path)
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise TimbrelError(f"{refusal} it is unreadable, damaged or too large. Get that file again.") from error
    kind = next((kind for key, kind in _KINDS.items() if isinstance(config, dict) and key in config), None)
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


def _config_in(folder: Path) -> Path:
    usual = [folder / name for name in _CONFIGS if (folder / name).is_file()]
    found = usual[:1] or [path for path in folder.glob("config*.json") if path.is_file()]  # such as config_v1.json
    if len(found) != 1:
        raise TimbrelError(
            f"The vocoder's folder {folder} has no {' or '.join(_CONFIGS)}. "
            "Put the config that came with the weights beside them, under that name."
        )
    return found[0]


def _weights_in(folder: Path, usual: Sequence[str]) -> Path:
    names = [path.name for path in folder.iterdir() if path.is_file()]
    return folder / (next((name for name in usual if name in names), None) or _only_generator(names, str(folder)))


def _hub_weights(name: str, commit: str, usual: Sequence[str]) -> Path:
    filenames = usual or [_only_generator(_hub_listing(name, commit), name)]
    return hub_file(name, filenames, commit, _ROLE)


def _hub_listing(name: str, commit: str) -> list[str]:
    from huggingface_hub import list_repo_files

    try:
        return [file for file in list_repo_files(name, revision=commit) if "/" not in file]
    except Exception:  # as in downloading; what has been downloaded serves without the hub
        return [path.name for path in hub_file(name, _CONFIGS, commit, _ROLE).parent.iterdir()]


def _only_generator(names: Iterable[str], place: str) -> str:
    """Pick the one file of weights. The latest of several would change whenever training saved another."""
    found = [name for name in names if _GENERATOR.fullmatch(name)]
    if len(found) != 1:
        problem = f"several files of weights ({name_few(found)})" if found else "no file of weights"
        raise TimbrelError(
            f"Found {problem} in the vocoder '{place}'. Give the generator's own file, with its config beside it."
        )
    return found[0]
