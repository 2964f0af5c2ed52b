"""Listing the recordings that an EasyVC config trains and validates on."""

import math
from dataclasses import replace
from pathlib import Path

from dataset.layouts.manifest import read_manifest
from dataset.recordings import Recording
from dataset.splits import Split
from timbrel.easyvc.settings import EasyVCSettings
from util.errors import TimbrelError
from util.log import log


def read_metadata(train_meta: str, settings: EasyVCSettings) -> list[Recording]:
    """Read train_meta and dev_meta, fix each recording in its split, and leave out those that are too long."""
    listed = [*_read(Path(train_meta), "train_meta", "train"), *_read(Path(settings.dev_meta), "dev_meta", "valid")]
    kept = [one for one in listed if not is_too_long(stated_seconds(one), settings)]
    if len(kept) < len(listed):
        log.info(f"Leaving out {len(listed) - len(kept)} items of {settings.max_seconds:g} seconds or more.")
    if not any(one.split == "train" for one in kept):
        raise TimbrelError(f"Every item of {train_meta} is too long. Raise max_utt_duration, or add rm_long_utt=false.")
    return kept


def is_too_long(seconds: float, settings: EasyVCSettings) -> bool:
    return settings.max_seconds is not None and seconds >= settings.max_seconds


def stated_seconds(recording: Recording) -> float:
    """Return the duration that the metadata states, or 0 if it gives no end."""
    start, end = recording.span or (0, math.inf)
    return end - start if math.isfinite(end) else 0.0


def _read(path: Path, key: str, split: Split) -> list[Recording]:
    if not path.is_file():
        raise TimbrelError(
            f"Bad setting {key}: there is no file {path}. Run this from the folder that holds EasyVC's data and "
            f"dump, or add {key}=PATH."
        )
    return [replace(one, split=split) for one in read_manifest(path)]
