"""The report of `timbrel doctor`, with a function for each section."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from timbrel.doctor.imports import TORCH_PAIR, failing_imports, repair_advice
from timbrel.training.setup.versions import installed_versions
from util.config.tree import Tree, read_config
from util.errors import TimbrelError
from util.log import log

_ALSO_SHOWN = ("huggingface_hub", "onnxruntime", "av", "soxr", "speechmos", "resemblyzer")
_SECONDS_TO_ANSWER = 5
_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_PACKAGE = Path(__file__).resolve().parents[1]


def report_on_installation(dump_dir: Path, tests_training: bool = False) -> None:
    """Print the report, and raise a TimbrelError if an import or a check fails. Having no GPU or hub is no failure."""
    _show("Versions", _version_lines())
    broken = failing_imports()
    _show("Imports", _import_lines(broken))
    # Each section's lines are made only as they are shown, so a broken package is never imported here.
    sections = [
        ("Devices", device_lines(), ["torch"]),
        ("Precision", precision_lines(), [*TORCH_PAIR, "numpy", "soundfile", "soxr"]),
        ("Model hub", hub_lines(), ["huggingface_hub"]),
        ("Caches", cache_lines(dump_dir), [*TORCH_PAIR, "numpy", "soundfile", "soxr", "huggingface_hub"]),
    ]
    if tests_training:
        sections.append(("Self-test", _self_test_lines(), list(broken)))
    failed = []
    for title, lines, needs in sections:
        if lacking := [package for package in needs if package in broken]:
            _show(title, [f"Not checked: this needs {lacking[0]}."])
        elif not _show(title, lines):
            failed.append(title)
    if broken:
        raise TimbrelError(f"Cannot import {', '.join(broken)}. The section Imports says how to fix that.")
    if failed:
        raise TimbrelError(f"A check failed. The reason is under {' and '.join(failed)}.")


def _show(title: str, lines: Iterable[str]) -> bool:
    """Print a section, and return whether its check ran to the end."""
    log.info(title)
    try:
        for line in lines:
            log.info(f"  {line}")
    except Exception as error:  # a bad driver or a missing package must not hide the other sections
        log.info(f"  The check failed: {type(error).__name__}: {error}")
        return False
    return True


def _self_test_lines() -> Iterator[str]:
    from timbrel.doctor.self_test import self_test_lines

    yield from self_test_lines()


def _version_lines() -> Iterator[str]:
    versions = installed_versions(_ALSO_SHOWN)
    for name, version in versions.items():
        yield f"{name:16} {version}"
    yield f"{'interpreter':16} {sys.executable}"
    if "resemblyzer" not in versions:
        yield f"For speaker similarity, run: {sys.executable} -m pip install --no-deps resemblyzer"


def _import_lines(broken: Mapping[str, str]) -> list[str]:
    failures = [f"{package} does not import: {reason}" for package, reason in broken.items()]
    return [*failures, *repair_advice(broken)] or ["torch, torchaudio and the audio and model libraries all import."]


def device_lines() -> Iterator[str]:
    import torch

    from util.devices import describe_device, gpu_fault

    yield f"cpu: {describe_device(torch.device('cpu'))}"
    faults = [gpu_fault(index) for index in range(torch.cuda.device_count())]
    for index, fault in enumerate(faults):
        if fault:
            yield fault
            continue
        gibibytes = torch.cuda.get_device_properties(index).total_memory / 2**30
        yield f"cuda:{index}: {describe_device(torch.device('cuda', index))}, {gibibytes:.0f} GiB"
    build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "the CPU only"
    build = f"ROCm {torch.version.hip}" if torch.version.hip else build
    yield f"torch {torch.__version__} is built for {build}."
    if any(faults):
        yield "Update the driver, or install torch and torchaudio for a CUDA that fits both the driver and the card."
        if not all(faults):
            yield "Until then, name the GPUs that work in CUDA_VISIBLE_DEVICES."
    if faults:
        return
    yield "It sees no GPU."
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        yield f"CUDA_VISIBLE_DEVICES is '{visible}'. Unset it to use every GPU."
    elif shutil.which("nvidia-smi"):
        yield "NVIDIA's tools are installed. Install torch and torchaudio for a CUDA no newer than `nvidia-smi` shows."


def precision_lines() -> Iterator[str]:
    from timbrel.training.config.settings import RunSettings
    from timbrel.training.hardware import choose_hardware
    from util.devices import cpu_has_bf16
    from util.log import silenced

    yield f"This CPU has {'native' if cpu_has_bf16() else 'no native'} bfloat16."
    for label, fp16_run in (("By default", False), ("With fp16_run=true", True)):
        with silenced():
            hardware = choose_hardware(RunSettings(trainer="", fp16_run=fp16_run))
        yield f"{label}, a run uses {hardware.describe()}."


def default_settings(config: str = "base") -> Tree:
    """Read a shipped config without the settings classes, which need torchaudio. A wheel has it in the package."""
    configs = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
    return read_config(configs / f"{config}.yaml", lambda name, folder: folder / f"{name}.yaml")


def hub_lines() -> Iterator[str]:
    from huggingface_hub import constants

    defaults = default_settings()
    encoder, recogniser = defaults["content"]["name"], defaults["judges"]["asr"]
    of_voice = default_settings("voice")["content"]["name"]
    if constants.HF_HUB_OFFLINE:
        yield "Not asked: offline mode is on (HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE)."
    else:
        hub = re.sub(r"//.*@", "//", constants.ENDPOINT)  # people paste this report, and a mirror may have a password
        failure = _failure_to_offer(encoder)
        yield f"{hub} {failure or f'answers, and offers {encoder}.'}"
    for role, name in (
        ("content encoder", encoder),
        ("content encoder of `voice`", of_voice),
        ("speech recogniser", recogniser),
    ):
        yield f"{name} ({role}): {'cached' if _is_cached(name) else 'not cached; it is downloaded on first use'}"
    if not _is_cached(encoder):
        yield "Without the hub, train with content.type=cepstral, or set content.name to a folder that holds a model."


def _failure_to_offer(name: str) -> str | None:
    """Ask the hub for the model `name`, and return what went wrong, if anything."""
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
    """Tell whether the hub's cache has a model's weights. Its config alone is left by an interrupted download too."""
    from huggingface_hub import try_to_load_from_cache

    def has(file: str) -> bool:
        return isinstance(try_to_load_from_cache(name, file), str)

    return has("config.json") and any(map(has, _WEIGHT_FILES))


def cache_lines(dump_dir: Path) -> Iterator[str]:
    from huggingface_hub import constants

    from dataset.cache.folders import bytes_in, cache_root, size_text

    for what, folder in (("Features", cache_root(dump_dir)), ("Hub models", Path(constants.HF_HUB_CACHE))):
        nearest = next(place for place in (folder, *folder.absolute().parents) if place.exists())
        used, free = size_text(bytes_in(folder)), size_text(shutil.disk_usage(nearest).free)
        yield f"{what}: {used} in {folder}, with {free} free"
    yield "`timbrel cache --prune` prunes the features."
