"""Finding a pretrained model, on the Hugging Face hub or in a folder, and naming its exact weights."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from util.errors import TimbrelError
from util.files import user_path
from util.log import activity, log


@dataclass(frozen=True)
class Role:
    """The purpose of a pretrained model, such as content encoder, and the files that it must have."""

    section: str  # of the config
    title: str  # in messages
    offline_advice: str
    main_file: str = "config.json"
    suffixes: tuple[str, ...] = (".safetensors", ".bin", ".json")  # of the files that decide a folder's revision


def is_folder(name: str) -> bool:
    return user_path(name).is_dir()


def pinned_place(name: str, revision: str | None, role: Role) -> dict[str, str]:
    """Return the settings `name` and `revision` in a form that means the same weights anywhere and at any time."""
    place = str(user_path(name).resolve()) if is_folder(name) else name
    return {"name": place, "revision": exact_revision(name, revision, role)}


def exact_revision(name: str, revision: str | None, role: Role) -> str:
    """Return the hub's commit for `revision`, or a digest of a folder's files."""
    if not is_folder(name):
        return model_file(name, revision, role).parent.name
    files = (path for path in sorted(user_path(name).iterdir()) if path.suffix in role.suffixes and path.is_file())
    return revision_of_files(files, name, revision, role)


def revision_of_files(paths: Iterable[Path], place: str, expected: str | None, role: Role) -> str:
    """Digest the files' contents as a revision for a model that is on no hub. It must be the `expected` one, if any."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    found = digest.hexdigest()[:40]
    if expected not in (None, found):
        raise TimbrelError(
            f"The {role.title} in {place} has changed: its revision is {found}, not {expected}. "
            f"Put the earlier files back, or start anew without {role.section}.revision."
        )
    return found


def read_model_config(name: str, revision: str | None, role: Role) -> dict[str, Any]:
    path = user_path(name) / role.main_file if is_folder(name) else model_file(name, revision, role)
    try:
        config = dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise TimbrelError(
            f"Cannot read {path}. Set {role.section}.name to a folder that `save_pretrained` wrote, or to a hub name."
        ) from error
    # transformers can take such a value for a kernel on the hub, which it would import.
    if any("implementation" in str(key) and "/" in str(value) for key, value in config.items()):
        raise TimbrelError(f"{path} names code to download and run, so it is not loaded. Choose another {role.title}.")
    return config


def model_file(name: str, revision: str | None, role: Role) -> Path:
    """Return the path of the role's main file, and download it if need be."""
    if not is_folder(name):
        return hub_file(name, [role.main_file], revision, role)
    if not (path := user_path(name) / role.main_file).is_file():
        raise TimbrelError(f"There is no {path}. Set {role.section}.name to the folder that holds that file.")
    return path


def local_file(name: str, filename: str, revision: str | None) -> Path | None:
    """Return the path of a model's file, or None if it would need a download."""
    from huggingface_hub import try_to_load_from_cache

    found = user_path(name) / filename if is_folder(name) else try_to_load_from_cache(name, filename, revision=revision)
    return Path(found) if isinstance(found, str | Path) and Path(found).is_file() else None


def hub_file(name: str, filenames: Sequence[str], revision: str | None, role: Role) -> Path:
    """Fetch the first of `filenames` that the hub has. Its folder is named after the hub's commit."""
    from huggingface_hub import hf_hub_download

    # A commit's files never change, and the client would call the hub even for one that it has.
    if re.fullmatch("[0-9a-f]{40}", revision or "") and (cached := local_file(name, filenames[0], revision)):
        return cached
    for filename in filenames:
        try:
            with downloading(name, [filename], revision):
                return Path(hf_hub_download(name, filename, revision=revision))
        except Exception as error:  # the hub client raises its own errors and those of whichever HTTP library it uses
            failure = error
    raise TimbrelError(
        f"Cannot get the {role.title} '{name}': it is no folder, and the model hub cannot be reached "
        f"or does not offer it ({type(failure).__name__}).",
        f"Check the name and the connection. {role.offline_advice}",
        "download",
    ) from failure


@contextmanager
def downloading(name: str, filenames: Sequence[str], revision: str | None) -> Iterator[None]:
    """Log the size and the progress of the block's download, which is the first of `filenames` that the hub has."""
    from huggingface_hub import constants

    if not (size := _size_to_fetch(name, filenames, revision)):
        yield
        return
    blobs = Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}", "blobs")

    def progress() -> str:
        with suppress(OSError, ValueError):
            done = max(path.stat().st_size for path in blobs.glob("*.incomplete"))
            return f"Downloading {name}: {done / 1e6:,.0f} of {size / 1e6:,.0f} MB"
        return f"Getting {name}"

    log.info(f"Downloading {name} ({size / 1e6:,.0f} MB). This is needed only once.")
    with activity(progress):
        yield


def _size_to_fetch(name: str, filenames: Sequence[str], revision: str | None) -> int | None:
    """Return a download's size in bytes, or None if it is cached, is only a config, or cannot be had."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    weights = [] if is_folder(name) else [one for one in filenames if not one.endswith((".json", ".yaml"))]
    with suppress(ValueError):  # no hub name
        if any(isinstance(try_to_load_from_cache(name, one, revision=revision), str) for one in weights):
            return None
    for filename in weights:
        with suppress(Exception):  # as in `hub_file`
            return get_hf_file_metadata(hf_hub_url(name, filename, revision=revision)).size
    return None
