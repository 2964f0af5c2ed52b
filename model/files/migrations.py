"""The versions of the stored formats, and the steps that lift a record from each version to the next.

Every reader calls `migrate`, so all other code sees today's form only. To change a format, add a step to its list.
A step states the old values itself and uses no settings class, because those classes go on changing.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from util.errors import TimbrelError
from util.text import nfc

Record = dict[str, Any]


def header(name: str) -> Record:
    """Return the two keys that name a format and today's version of it."""
    return {"format": name, "format_version": len(_STEPS[name]) + 1}


def migrate(name: str, version: object, record: Mapping[str, Any], path: Path) -> Record:
    """Lift a `record` that was read from `path` to today's version of the format `name`. The record is not changed."""
    steps, lifted = _STEPS[name], dict(record)
    if type(version) is not int or version < 1:
        raise TimbrelError(f"{path} is damaged: its version is {version!r}, which no Timbrel writes.", "Get it again.")
    if version > len(steps) + 1:
        raise TimbrelError(
            f"{path} is from a later Timbrel: it has version {version} of {name}, and this one reads up to "
            f"{len(steps) + 1}.",
            "Upgrade Timbrel.",
        )
    try:
        for step in steps[version - 1 :]:
            lifted = step(lifted)
    except (AttributeError, KeyError, TypeError) as error:
        raise TimbrelError(f"{path} is damaged: it is no whole {name} file.", "Get it again.") from error
    return lifted | header(name) if "format" in record else lifted


def _checkpoint_1_to_2(record: Record) -> Record:
    """Version 1 gained settings and keys over time. Version 2 has them all, at the values that stood for them."""
    perturbation = {"copies": 0, "pitch": 9.0, "formants": 1.25, "room": 0.5, "varied": False, "splice": None}
    run = {"base": None, "single_speaker": False, "perturbation": perturbation, "compile": False, "mel_from": None}
    training: Record = {"origin": {}, "went_back_to": None, "circumstances": {}, "own_config": None}
    later: Record = {"recordings": {}, "versions": {}} | ({"training": training} if "training" in record else {})
    return _filled(record, later) | {
        "config": _filled(_model_settings_1_to_2(record["config"]), run),
        "statistics": _statistics_1_to_2(record["statistics"]),
    }


def _checkpoint_2_to_3(record: Record) -> Record:
    """Version 3 may leave other people's speech out of the data. An earlier run goes on with all that it had."""
    return record | {"config": _filled(record["config"], {"skip_other_speakers": False, "trackers": []})}


def _voice_1_to_2(record: Record) -> Record:
    """Version 2 may hold merged frames. The single frames of version 1 stay, since merging would change the sound."""
    return _filled(record, {"encoder": None}) | {
        "settings": _model_settings_1_to_2(record["settings"]),
        "statistics": _statistics_1_to_2(record["statistics"]),
    }


def _frames_1_to_2(record: Record) -> Record:
    """Version 2 may group its frames, and always has a digest of its training items. No data matches an empty one."""
    return _filled(record, {"source": ""})


def _model_settings_1_to_2(settings: Record) -> Record:
    decoder: Record = {}
    if settings["trainer"] in ("VITSTrainer", "VocoderTrainer"):
        decoder["discriminator"] = {"input_gain": 1.0}
    if settings["trainer"] == "VITSTrainer":
        decoder |= {"speaker_dropout": 0.0, "sampling": {"guidance": 0.0, "postfilter": 0.0}}
        if settings["decoder_params"]["generator"]["type"] == "source_filter":
            decoder["generator"] = {"predicts": "filters"}
    inputs = {"content_units": None, "prosody_inputs": ["pitch", "energy"], "prosody_bins": None, "retrieval": 0.0}
    inputs["live_content"] = None
    return _filled(settings, {**inputs, "spectrum": {"convention": "timbrel"}, "decoder_params": decoder})


def _statistics_1_to_2(statistics: Record) -> Record:
    """Speakers' names are in Unicode's composed form, unless the run has learnt two spellings of one name apart."""
    speakers = statistics["speakers"]
    if len(set(map(nfc, speakers))) < len(speakers):
        return statistics
    return statistics | {key: list(map(nfc, statistics.get(key, ()))) for key in ("speakers", "inherited")}


def _filled(record: Record, defaults: Record) -> Record:
    """Return the record with each key of `defaults` that it lacks, at any depth."""
    return record | {
        key: _filled(record[key], default) if key in record else default
        for key, default in defaults.items()
        if key not in record or isinstance(default, dict)
    }


_STEPS: dict[str, list[Callable[[Record], Record]]] = {
    "timbrel-checkpoint": [_checkpoint_1_to_2, _checkpoint_2_to_3],
    "timbrel-voice": [_voice_1_to_2],
    "timbrel-frames": [_frames_1_to_2],
    "timbrel-base": [],
    "timbrel-encoder": [],
    "timbrel-config": [],
    "timbrel-metrics": [],
    "timbrel-votes": [],
}
