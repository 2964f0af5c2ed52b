"""Whether the model hub answers, and which of the default models are on this machine."""

import re
from collections.abc import Iterator
from pathlib import Path

from util.config import Tree, read_config

_SECONDS_TO_ANSWER = 5
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_PACKAGE = Path(__file__).resolve().parents[2]


def default_settings() -> Tree:
    """From the base config, since the settings' classes need torchaudio. A wheel has it inside the package."""
    configs = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
    return read_config(configs / "base.yaml", lambda name, folder: folder / name)


def hub_lines() -> Iterator[str]:
    from huggingface_hub import constants

    defaults = default_settings()
    encoder, recogniser = defaults["content"]["name"], defaults["judges"]["asr"]
    if constants.HF_HUB_OFFLINE:
        yield "Not asked: offline mode is on (HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE)."
    else:
        hub = re.sub(r"//.*@", "//", constants.ENDPOINT)  # people paste this report, and a mirror may have a password
        failure = _failure_to_offer(encoder)
        yield f"{hub} {failure or f'answers, and offers {encoder}.'}"
    for role, name in (("content encoder", encoder), ("speech recogniser", recogniser)):
        yield f"{name} ({role}): {'cached' if _is_cached(name) else 'not cached; it is downloaded on first use'}"
    if not _is_cached(encoder):
        yield "Without the hub, train with content.type=cepstral, or set content.name to a folder that holds a model."


def _failure_to_offer(name: str) -> str | None:
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    advice = "Check the connection, HTTPS_PROXY and HF_ENDPOINT."
    try:
        metadata = get_hf_file_metadata(hf_hub_url(name, "config.json"), timeout=_SECONDS_TO_ANSWER)
    except Exception as error:  # the hub client raises its own errors and those of whichever HTTP library it uses
        if (response := getattr(error, "response", None)) is not None:
            return f"refuses {name}, with status {response.status_code}. Check HF_TOKEN and HF_ENDPOINT, or try later."
        return f"cannot be reached ({type(error).__name__}). {advice}"
    return None if metadata.commit_hash else f"answers, but not as a model hub does. {advice}"


def _is_cached(name: str) -> bool:
    """The config arrives long before the weights, so it proves nothing alone."""
    from huggingface_hub import try_to_load_from_cache

    def has(file: str) -> bool:
        return isinstance(try_to_load_from_cache(name, file), str)

    return has("config.json") and any(map(has, _WEIGHT_FILES))
