"""How a run is doing, from the files that it writes. It is the same for a run that a terminal has started."""

import io
import json
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import soundfile
from tensorboard.compat.proto.event_pb2 import Event

from model.files.checkpoints import FOLDER_NAME
from timbrel.training.setup.run_folder import RunFolder
from timbrel.training.validation.metrics import HIGHER_IS_BETTER
from timbrel.web.workspace import NotFoundError
from util import metrics_log
from util.audio.writer import SYNTHETIC_COMMENT
from util.config.tree import read_config
from util.errors import TimbrelError

_NO_VOICES = ("VocoderTrainer", "RecognizerTrainer", "CausalEncoderTrainer")
_CLEAR_GAIN, _MOST_POINTS = 0.01, 400
_PREVIEW = "preview_1/"


def _settings(run: Path) -> Mapping[str, Any]:
    """Empty until it has prepared its data."""
    path = RunFolder(run).resolved_config
    with suppress(OSError, TimbrelError):
        return _settings_in(path, path.stat().st_mtime_ns)
    return {}


@lru_cache(maxsize=512)
def _settings_in(path: Path, _stamp: int) -> Mapping[str, Any]:
    return read_config(path)


def is_voice_run(place: Path) -> bool:
    return (
        (place / FOLDER_NAME).is_dir()
        and RunFolder(place).log.is_file()
        and _settings(place).get("trainer") not in _NO_VOICES
    )


def minutes_of(run: Path) -> float:
    records = _records(run)
    return float(records[-1]["seconds"]) / 60 if records else 0.0


def progress_of(run: Path) -> dict[str, Any]:
    settings, records = _settings(run), _records(run)
    metric, validations = settings.get("best_by", "loss"), metrics_log.read_validations(RunFolder(run).metrics)
    scores = [one for record in validations if (one := record.get(metrics_log.VALID + metric)) is not None]
    last = records[-1] if records else {"step": 0, "epochs": 0, "seconds": 0.0}
    limits = {
        "seconds": 60 * (settings.get("max_minutes") or 0),
        "step": settings.get("max_steps"),
        "epochs": settings.get("epochs"),
    }
    share = min(1.0, max((last[key] / limit for key, limit in limits.items() if limit), default=0.0))

    def curve(some: Sequence[Mapping[str, Any]], tag: str) -> list[tuple[float, float]]:
        points = [(one["seconds"] / 60, one[tag]) for one in some if one.get(tag) is not None]
        return points[:: len(points) // _MOST_POINTS + 1]

    return {
        "step": last["step"],
        "minutes": last["seconds"] / 60,
        "progress": share,
        "seconds_left": last["seconds"] * (1 - share) / share if share else None,
        "curves": {"training": curve(records, "train/loss"), "validation": curve(validations, "valid/loss")},
        "trend": trend([-one if metric in HIGHER_IS_BETTER else one for one in scores]),
        "previews": sorted({step for step, name in _previews(run) if name == "spectrograms"}),
        "last_line": (lines := _last_lines(RunFolder(run).log))[-1],
        "finished": any(line.startswith("Finished at step") for line in lines),
    }


def trend(errors: Sequence[float]) -> str:
    """The last third of the validations against the best before it: unknown, improving, levelled or worsening."""
    if len(errors) < 3:
        return "unknown"
    recent = max(1, len(errors) // 3)
    before = min(errors[:-recent])
    gain = (before - min(errors[-recent:])) / max(abs(before), 1e-9)
    return "improving" if gain > _CLEAR_GAIN else "worsening" if gain < -_CLEAR_GAIN else "levelled"


def preview(run: Path, step: int, name: str) -> tuple[bytes, str]:
    """What TensorBoard shows of the first validation item, and its media type."""
    if (found := _previews(run).get((step, name))) is None:
        raise NotFoundError(f"The run has no preview '{name}' of step {step}.")
    with found[0].open("rb") as file:
        file.seek(found[1])
        (value,) = Event.FromString(file.read(found[2])).summary.value
    if value.HasField("image"):
        return value.image.encoded_image_string, "image/png"
    wave = value.audio.encoded_audio_string
    return wave if name in ("real", "source") else _tagged_synthetic(wave), "audio/wav"


def _tagged_synthetic(wave: bytes) -> bytes:
    """TensorBoard writes its WAV files without tags."""
    samples, rate = soundfile.read(io.BytesIO(wave), dtype="int16")
    with soundfile.SoundFile(tagged := io.BytesIO(), "w", rate, 1, format="WAV") as sound:
        sound.comment = SYNTHETIC_COMMENT
        sound.write(samples)
    return tagged.getvalue()


def _records(run: Path) -> list[dict[str, Any]]:
    """Without those that a resumed run went back on."""
    records, path = list[dict[str, Any]](), RunFolder(run).metrics
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        with suppress(ValueError, KeyError):
            record = json.loads(line)
            while records and records[-1]["step"] > record["step"]:
                records.pop()
            records.append(record)
    return records


def _last_lines(log: Path) -> list[str]:
    """Of its latest start."""
    if not log.is_file():
        return [""]
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 4000))
        lines = [line for line in file.read().decode(errors="replace").splitlines() if " INFO " in line]
    lines = [line.partition(" INFO ")[2] for line in lines]
    began = max((number for number, line in enumerate(lines) if line.startswith("Run folder")), default=0)
    return lines[began:] or [""]


def _previews(run: Path) -> dict[tuple[int, str], tuple[Path, int, int]]:
    paths = sorted(RunFolder(run).tensorboard.glob("*tfevents*"))
    return {key: (path, *where) for path in paths for key, where in _index(path, path.stat().st_size).items()}


@lru_cache(maxsize=64)
def _index(path: Path, size: int) -> dict[tuple[int, str], tuple[int, int]]:
    return dict(_places_in(path, size))


def _places_in(path: Path, size: int) -> Iterator[tuple[tuple[int, str], tuple[int, int]]]:
    """TensorBoard's own reader checks every byte's CRC in Python, which takes a second for each clip."""
    with path.open("rb") as file:
        start = 12  # a record is its length, a checksum, the event and a checksum
        while start <= size:
            file.seek(start - 12)
            (length,) = struct.unpack("<Q4x", file.read(12))
            if start + length > size:
                return
            if _PREVIEW.encode() in (head := file.read(min(length, 100))):
                event = Event.FromString(head + file.read(length - len(head)))
                yield (event.step, event.summary.value[0].tag.removeprefix(_PREVIEW)), (start, length)
            start += length + 16
