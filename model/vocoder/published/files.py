"""Finding a vocoder's two files, the config and the weights, on disk or on the hub."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from util.errors import TimbrelError, name_few
from util.hub import Role, hub_file

_CONFIGS = ("config.json", "config.yaml")
# Such as generator_v1 and g_02500000. HiFi-GAN's do_02500000 holds the discriminators.
_GENERATOR = re.compile(r"g_\d+|generator(_v\d+)?|(?!do_|.*discriminator).+\.(pt|pth|bin|ckpt|safetensors)")
ROLE = Role("vocoder", "vocoder", "Without the hub, give a folder that holds its config and weights.")


def config_in(folder: Path) -> Path:
    usual = [folder / name for name in _CONFIGS if (folder / name).is_file()]
    found = usual[:1] or [path for path in folder.glob("config*.json") if path.is_file()]  # such as config_v1.json
    if len(found) != 1:
        raise TimbrelError(
            f"The vocoder's folder {folder} has no {' or '.join(_CONFIGS)}. "
            "Put the config that came with the weights beside them, under that name."
        )
    return found[0]


def weights_in(folder: Path, usual: Sequence[str]) -> Path:
    names = [path.name for path in folder.iterdir() if path.is_file()]
    return folder / (next((name for name in usual if name in names), None) or _only_generator(names, str(folder)))


def hub_config(name: str, revision: str | None) -> Path:
    return hub_file(name, _CONFIGS, revision, ROLE)


def hub_weights(name: str, commit: str, usual: Sequence[str]) -> Path:
    filenames = usual or [_only_generator(_hub_listing(name, commit), name)]
    return hub_file(name, filenames, commit, ROLE)


def _hub_listing(name: str, commit: str) -> list[str]:
    from huggingface_hub import list_repo_files

    try:
        return [file for file in list_repo_files(name, revision=commit) if "/" not in file]
    except Exception:  # as in downloading; what has been downloaded serves without the hub
        return [path.name for path in hub_config(name, commit).parent.iterdir()]


def _only_generator(names: Iterable[str], place: str) -> str:
    """Taking the latest of several would change the vocoder whenever its training saved another."""
    found = [name for name in names if _GENERATOR.fullmatch(name)]
    if len(found) != 1:
        problem = f"several files of weights ({name_few(found)})" if found else "no file of weights"
        raise TimbrelError(
            f"Found {problem} in the vocoder '{place}'. Give the generator's own file, with its config beside it."
        )
    return found[0]
