"""The doctor's report, a section at a time."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from timbrel.training.checkup.downloads import hub_lines
from timbrel.training.checkup.imports import TORCH_PAIR, failing_imports, mending_advice
from timbrel.training.checkup.machine import device_lines, precision_lines
from timbrel.training.checkup.storage import cache_lines
from timbrel.training.versions import installed_versions
from util.errors import TimbrelError
from util.log import log

_ALSO_SHOWN = ("huggingface_hub", "onnxruntime", "av", "soxr", "speechmos", "resemblyzer")


def report_on_installation(dump_dir: Path) -> None:
    """Ends in a TimbrelError if a package or a check fails. Having no GPU or no hub is no fault."""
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
    failed = []
    for title, lines, needs in sections:
        if lacking := [package for package in needs if package in broken]:
            _show(title, [f"Not checked: this needs {lacking[0]}."])
        elif not _show(title, lines):
            failed.append(title)
    if broken:
        raise TimbrelError(f"Cannot import {', '.join(broken)}. The section Imports says how to mend that.")
    if failed:
        raise TimbrelError(f"A check failed. The reason is under {' and '.join(failed)}.")


def _show(title: str, lines: Iterable[str]) -> bool:
    """Whether the section came to its end."""
    log.info(title)
    try:
        for line in lines:
            log.info(f"  {line}")
    except Exception as error:  # a bad driver or a missing package must not hide the other sections
        log.info(f"  The check failed: {type(error).__name__}: {error}")
        return False
    return True


def _version_lines() -> Iterator[str]:
    versions = installed_versions(_ALSO_SHOWN)
    for name, version in versions.items():
        yield f"{name:16} {version}"
    yield f"{'interpreter':16} {sys.executable}"
    if "resemblyzer" not in versions:
        yield f"For the speaker judge, run: {sys.executable} -m pip install --no-deps resemblyzer"


def _import_lines(broken: Mapping[str, str]) -> list[str]:
    failures = [f"{package} does not import: {reason}" for package, reason in broken.items()]
    return [*failures, *mending_advice(broken)] or ["torch, torchaudio and the audio and model libraries all import."]
