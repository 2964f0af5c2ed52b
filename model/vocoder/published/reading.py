"""From a vocoder's name to its architecture and its exact weights."""

from functools import partial
from pathlib import Path

from model.vocoder.architecture import StoredVocoder
from model.vocoder.published.files import ROLE, config_in, hub_config, hub_weights, weights_in
from model.vocoder.published.kinds import read_architecture
from model.vocoder.published.weights import read_weights
from util.errors import TimbrelError
from util.hub import revision_of_files
from util.paths import user_path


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
