"""Turning a config's name and a command's overrides into validated settings."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from model.content.easyvc import EasyVCContentSettings
from model.files.migrations import migrate
from model.registry import TRAINERS
from model.stored import StoredModel
from timbrel.easyvc.config import is_easyvc, translate
from timbrel.training.config.settings import RunSettings
from timbrel.training.config.task import RESYNTHESIS
from util.config.settings import parse_settings
from util.config.tree import Tree, leaves, merge, merge_chain, override_words, parse_overrides, read_chain
from util.errors import Problem, TimbrelError, name_choices
from util.files import absolute_path, user_path

_PACKAGE = Path(__file__).resolve().parents[2]
# A wheel carries the configs inside the package; a checkout has them beside it.
SHIPPED_CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
RESUME_FLAG = "--resume"


@dataclass(frozen=True)
class Config:
    """A run's validated settings, with the file and the command that they came from."""

    given: bytes  # the file, untouched
    own: Tree  # see `ConfigFile.own`
    settings: RunSettings
    arguments: tuple[str, ...]  # the words of a command that give these settings
    notices: tuple[Problem | str, ...] = ()  # warnings about what could not be taken as it is written
    overridden: frozenset[str] = frozenset()  # the key paths that the command itself sets

    @property
    def names_its_run(self) -> bool:
        """Whether `arguments` name the run's folder too, as `--resume` does."""
        return any(word.partition("=")[0] == RESUME_FLAG for word in self.arguments[:1])

    def sets(self, key: str) -> bool:
        """Whether the command itself sets this key path, a section that holds it, or the section's `type`."""
        section = key.rpartition(".")[0]
        return any(
            f"{key}.".startswith(f"{one}.") or one == f"{section}.type" or one.startswith(f"{key}.")
            for one in self.overridden
        )


@dataclass(frozen=True)
class ConfigFile:
    """A config as it is written, before overrides and validation."""

    path: Path
    naming: tuple[str, ...]  # the words by which a command names it
    text: bytes
    tree: Tree  # with all that it extends
    own: Tree  # what the user's own files set. Its `extends` is the shipped config that they build on, or None.
    notices: tuple[Problem | str, ...] = ()

    @classmethod
    def read(cls, name: str | os.PathLike[str]) -> "ConfigFile":
        """Read a file, or a shipped config by its name."""
        path = find_config(name)
        chain, shipped = read_chain(path, find_config), {one.resolve(): key for key, one in shipped_configs().items()}
        own = _with_absolute_paths(merge_chain(chain[one] for one in takewhile(lambda one: one not in shipped, chain)))
        own["extends"] = next((shipped[one] for one in chain if one in shipped), None)
        naming = tuple(flag("-c", os.fspath(name)))
        return cls(path, naming, path.read_bytes(), merge_chain(chain.values()), own)

    def configured(
        self,
        overrides: Iterable[str] | Mapping[str, Any],
        data: str | os.PathLike[str] | None,
        sources: str | os.PathLike[str] | None,
    ) -> Config:
        """Apply a command's overrides, and validate every setting without touching any data."""
        words, notices = override_words(overrides), self.notices
        places = {key: os.fspath(one) for key, one in (("data", data), ("sources", sources)) if one is not None}
        changes = parse_overrides(words)
        tree: Tree = merge(self.tree, changes)
        tree.update(places)
        if is_easyvc(self.tree):
            translation = translate(tree, RunSettings.model_fields)
            tree, notices = translation.tree, translation.notices
        if type(version := tree.get("config_version")) is int and version > 0:  # validation refuses any other
            tree = migrate("timbrel-config", version, tree, self.path)
        if tree.get("trainer") is None:
            raise TimbrelError(f"{self.path} names no `trainer`.", name_choices("", TRAINERS.names()))
        settings = _with_decoders_features(parse_settings(RunSettings, tree)).with_vocoders_spectrum().resolved()
        settings = settings.model_copy(update={"dump_dir": absolute_path(settings.dump_dir)})
        flags = [word for key, place in places.items() for word in flag(f"--{key}", place)]
        arguments, overridden = (*self.naming, *flags, *words), frozenset({*leaves(changes), *places})
        return Config(self.text, self.own, settings, arguments, notices, overridden)


def load_config(
    config: str | os.PathLike[str],
    overrides: Iterable[str] | Mapping[str, Any] = (),
    data: str | os.PathLike[str] | None = None,
    sources: str | os.PathLike[str] | None = None,
) -> Config:
    """Load a file or a shipped config for a new run."""
    return ConfigFile.read(config).configured(overrides, data, sources)


def flag(name: str, value: str) -> list[str]:
    """Return a flag with its value, as one word where argparse would take the value for another flag."""
    return [f"{name}={value}"] if value.startswith("-") else [name, value]


def shipped_configs() -> dict[str, Path]:
    """Return the shipped configs by their names, such as `paper/vits`."""
    paths = SHIPPED_CONFIGS.rglob("*.yaml")
    return {path.relative_to(SHIPPED_CONFIGS).with_suffix("").as_posix(): path for path in paths}


def find_config(name: str | os.PathLike[str], folder: Path = Path()) -> Path:
    """Find a file relative to `folder`, or else a shipped config by its name or by its path in a checkout."""
    if (path := folder / user_path(name)).is_file():
        return path
    for short, path in (shipped := shipped_configs()).items():
        if Path(name).as_posix() in (short, f"configs/{short}.yaml"):
            return path
    raise TimbrelError(
        f"There is no config file {folder / name}, nor a shipped config of that name.",
        name_choices(Path(name).stem, shipped.keys() - {"base"}),
    )


def _with_absolute_paths(value: Any) -> Any:
    """Spell out any text that names a file or folder, so that it counts as edited once it names another one."""
    if isinstance(value, dict):
        return {key: _with_absolute_paths(one) for key, one in value.items()}
    if isinstance(value, list):
        return list(map(_with_absolute_paths, value))
    return absolute_path(value) if isinstance(value, str) and os.path.exists(os.path.expanduser(value)) else value


def _with_decoders_features(settings: RunSettings) -> RunSettings:
    """Give a vocoder the feature settings of the decoder that `mel_from` names, whose output it trains on."""
    if settings.mel_from is None:
        return settings
    if settings.task is not RESYNTHESIS or settings.trainer_class.output != "wave":
        raise TimbrelError(f"Bad setting mel_from: it is for a vocoder, and not for {settings.trainer}. Leave it out.")
    decoder = StoredModel.of_checkpoint(Path(settings.mel_from), lazily=True).settings
    if decoder.trainer_class.output != "mel":
        raise TimbrelError(f"Bad setting mel_from: {decoder.trainer} gives no mel spectrogram. Name a mel decoder.")
    if "pitch" not in decoder.prosody_inputs:
        raise TimbrelError("Bad setting mel_from: that decoder does not follow the real pitch. Train without it.")
    if isinstance(decoder.content, EasyVCContentSettings):
        raise TimbrelError("Bad setting mel_from: that decoder reads an EasyVC dump. Train the vocoder without it.")
    return settings.model_copy(
        update={key: getattr(decoder, key) for key in ("spectrum", "content", "prosody", "speaker")}
    )
