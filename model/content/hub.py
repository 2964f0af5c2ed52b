"""Finding a pretrained encoder, on the Hugging Face hub or in a folder, and naming its exact weights."""

import hashlib
import json
from pathlib import Path
from typing import Any

from util.errors import TimbrelError
from util.paths import user_path

OFFLINE_ADVICE = (
    "To train without the model hub, add the setting content.type=cepstral (no download, lower quality), "
    "or set content.name to a folder that holds the model. "
    "A voice that is already trained needs its own encoder: reach the hub once, or put that folder back."
)
_MODEL_FILE_SUFFIXES = (".safetensors", ".bin", ".json")


def is_folder(name: str) -> bool:
    return user_path(name).is_dir()


def exact_revision(name: str, revision: str | None) -> str:
    """The hub's commit for `revision`, or a digest of a folder's files."""
    if not is_folder(name):
        return _hub_file(name, "config.json", revision).parent.name
    digest = hashlib.sha256()
    for path in sorted(user_path(name).iterdir()):
        if path.suffix in _MODEL_FILE_SUFFIXES:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
    found = digest.hexdigest()[:40]
    if revision not in (None, found):
        raise TimbrelError(
            f"The encoder in {name} has changed: its revision is {found}, not {revision}. "
            "Put the earlier files back, or train anew without content.revision."
        )
    return found


def read_model_config(name: str, revision: str | None) -> dict[str, Any]:
    path = user_path(name) / "config.json" if is_folder(name) else _hub_file(name, "config.json", revision)
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError) as error:
        raise TimbrelError(
            f"Cannot read {path}. Set content.name to a folder that `save_pretrained` wrote, or to a hub name."
        ) from error


def _hub_file(name: str, filename: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, filename, revision=revision))
    except Exception as error:  # the hub client raises its own errors and those of whichever HTTP library it uses
        raise TimbrelError(
            f"Cannot get the content encoder '{name}': it is no folder, and the model hub cannot be reached "
            f"or does not offer it ({type(error).__name__}). Check the name and the connection. {OFFLINE_ADVICE}"
        ) from error
