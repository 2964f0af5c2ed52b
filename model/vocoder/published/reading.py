"""From a vocoder's name to its architecture and its exact weights."""

from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from model.vocoder.published.files import config_in, hub_config, hub_weights, weights_in
from model.vocoder.published.kinds import Architecture, read_architecture
from model.vocoder.published.weights import read_weights
from util.errors import TimbrelError
from util.hub import digest_files
from util.paths import user_path


@dataclass(frozen=True)
class Published:
    name: str  # on the hub, or an absolute path
    revision: str  # the hub's commit, or a digest of the config and the weights
    architecture: Architecture
    _file: Path | None = None  # of the weights, unless they are on the hub

    def weights(self) -> dict[str, Tensor]:
        """The state dict of `architecture.build()`, downloaded if need be."""
        path = self._file or hub_weights(self.name, self.revision, self.architecture.weight_files)
        return read_weights(path, self.architecture)


def read_published(name: str, revision: str | None = None) -> Published:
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
        raise TimbrelError(f"The vocoder {name} does not exist. Give a hub name, a folder or a generator's file.")
    config = hub_config(name, revision)
    return Published(name, config.parent.name, read_architecture(config, name))


def _read_local(place: Path, revision: str | None) -> Published:
    config = config_in(place if place.is_dir() else place.parent)
    if place == config:
        raise TimbrelError(f"{place} is the vocoder's config. Give its folder, or the generator's file.")
    architecture = read_architecture(config, str(place))
    file = weights_in(place, architecture.weight_files) if place.is_dir() else place
    found = digest_files([config, file])
    if revision not in (None, found):
        raise TimbrelError(
            f"The vocoder in {place} has changed: its revision is {found}, not {revision}. "
            "Put the earlier files back, or choose the vocoder anew without a revision."
        )
    return Published(str(place), found, architecture, file)
