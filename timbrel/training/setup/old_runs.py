"""Recovering what the folder of an earlier release's run lacks: its status, its previews and the user's config."""

import io
import json
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import soundfile
from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event

from timbrel.training.checkpoints.resume import ResumePoint
from timbrel.training.config.loading import shipped_configs
from timbrel.training.progress import Limits, TrainingProgress
from timbrel.training.setup.run_folder import RunFolder
from timbrel.training.setup.status import NEW_STATUS, position_of
from util import metrics_log
from util.audio.writer import SYNTHETIC_COMMENT, write_blocks
from util.config.tree import Tree, read_config, read_yaml
from util.errors import TimbrelError
from util.files import write_bytes

_LEAST_SHARE_OF_A_FINISHED_RUN = 0.9  # it may end with the last whole epoch that fits


def own_config_of(start: ResumePoint) -> Tree:
    """Return `ConfigFile.own` as it was when a checkpoint was written, or as much of it as is known.

    A checkpoint that does not record it may still lie in its run's folder, which has the file of the last start.
    """
    if start.own_config is not None:
        return start.own_config
    folder, shipped = RunFolder(start.path.parent.parent), shipped_configs()
    with suppress(OSError, ValueError, TimbrelError):
        starts = [one for one in folder.starts() if one["arguments"][0] == "-c"]
        is_own = folder.has_run_id and folder.run_id() == start.run_id
        if is_own and starts and starts[-1]["step"] < start.progress.steps:
            name = Path(starts[-1]["arguments"][1]).as_posix()
            for short in shipped:
                if name == short or f"/{name}".endswith(f"/configs/{short}.yaml"):
                    return {"extends": short}
            own = read_yaml(folder.config)
            return {key: value for key, value in own.items() if key != "extends" or value in shipped}
    return {}


def migrate_run(folder: RunFolder, writes: bool = True) -> dict[str, Any]:
    """Estimate a run's status from its metrics. Where the folder can be written, store that and its previews once."""
    if not (records := metrics_log.read_records(folder.metrics)):
        return NEW_STATUS
    last, limits = records[-1], Limits(None, None, None)
    with suppress(TimbrelError):
        settings = read_config(folder.resolved_config)
        limits = Limits(settings.get("epochs"), settings.get("max_steps"), settings.get("max_minutes"))
    position = position_of(TrainingProgress(1, last["step"], last["epochs"], 0, last["seconds"]), limits)
    is_finished = metrics_log.is_validation(last) and position["progress"] >= _LEAST_SHARE_OF_A_FINISHED_RUN
    status = NEW_STATUS | position | {"phase": "ended", "ending": "finished" if is_finished else "stopped"}
    if writes and not folder.status.exists():
        with suppress(OSError, TimbrelError):
            for path in sorted(folder.tensorboard.glob("*tfevents*")):
                _extract_previews(path, folder, last["step"])
            write_bytes(folder.status, json.dumps(status).encode(), replace=False)
    return status


def _extract_previews(events: Path, folder: RunFolder, last_step: int) -> None:
    for event in (one for one in _read_events(events) if one.step <= last_step):  # the run went back on later ones
        for value in event.summary.value:
            if (path := folder.new_preview(value.tag, event.step)) is None:
                continue
            if value.HasField("image"):
                write_bytes(path, value.image.encoded_image_string, durable=False)
            else:
                samples, rate = soundfile.read(io.BytesIO(value.audio.encoded_audio_string), dtype="float32")
                write_blocks(path, [samples], rate, len(samples), SYNTHETIC_COMMENT)


def _read_events(path: Path) -> Iterator[Any]:
    """Read events up to any damage. TensorBoard's reader checks CRCs in Python, which takes a second for each clip."""
    size = path.stat().st_size
    with path.open("rb") as file, suppress(struct.error, DecodeError):
        # A record is its length, a checksum, the event and another checksum.
        while (length := struct.unpack("<Q4x", file.read(12))[0]) <= size - file.tell():
            yield Event.FromString(file.read(length))
            file.read(4)
