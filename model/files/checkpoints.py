"""Writing, finding, checking and reading checkpoints. docs/developing.md describes the format."""

import io
import pickle
import pickletools
import re
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from model.files.migrations import header, migrate
from util.errors import TimbrelError
from util.files import atomic_write
from util.log import log

FORMAT = "timbrel-checkpoint"
FOLDER_NAME = "ckpt"
BEST_NAME = "best.pth"
AVERAGE_NAME = "average.pth"
NUMBERED_NAME = re.compile(r"(epoch|step)_\d+\.pth")
_EASYVC_KEYS = {"model", "epochs", "iters"}


class EasyVCCheckpointError(TimbrelError):
    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} was not written by Timbrel, but looks like EasyVC's. EasyVC's checkpoints cannot be loaded, since "
            "the networks differ.",
            "Train anew under another -e: the same config and dump work as they are.",
            key="exp_name",
        )


@dataclass(frozen=True)
class Checkpoint:
    """A run's whole state, in tensors and plain types only, so that `torch.load(weights_only=True)` reads it."""

    config: dict[str, Any]  # every setting, resolved
    statistics: dict[str, Any]
    model: dict[str, Tensor]
    ema: dict[str, Tensor]  # averaged values of some of `model`'s entries
    epochs: int  # completed
    iters: int  # steps completed
    training: dict[str, Any]  # the rest of the loop's state, by name
    score: float | None  # the validation score of these weights, if they were validated
    scored_on: str | None  # a fingerprint of the metric, items and settings behind that score
    run_id: str
    saved_as: str  # the file's name; a copy under another name is the user's own
    recordings: dict[str, Tensor]  # a SplitRecord's digests, by split
    versions: dict[str, str]  # of the software that wrote it

    def save(self, path: Path) -> None:
        torch.serialization.set_crc32_options(True)  # the default, on which `check_whole` relies
        with atomic_write(path) as file:
            torch.save(header(FORMAT) | vars(self), file)

    @classmethod
    def load(cls, path: Path, lazily: bool = False) -> Self:
        """Read a checkpoint of any version.

        `lazily` maps the tensors and checks none of them. That is quick, but Windows cannot then move the file.
        """
        (_check_present if lazily else check_whole)(path)
        try:
            contents = torch.load(path, map_location="cpu", weights_only=True, mmap=lazily)
        except Exception as error:  # a damaged archive or pickle can raise almost anything
            raise (EasyVCCheckpointError(path) if _is_easyvcs(path) else _unreadable(path)) from error
        if not isinstance(contents, dict) or contents.get("format") != FORMAT:
            refuse_easyvcs([path])
            raise TimbrelError(f"{path} was not written by Timbrel. Other toolkits' checkpoints cannot be loaded.")
        contents = migrate(FORMAT, contents.get("format_version"), contents, path)
        names = [entry.name for entry in fields(cls)]
        absent = [name for name in names if name not in contents]
        if not absent and "position" not in contents["training"]:
            absent = ["training.position"]
        if absent:
            raise TimbrelError(f"{path} is incomplete: it lacks {', '.join(absent)}.", "Use another checkpoint.")
        return cls(**{name: contents[name] for name in names})


class _WithoutTensors(pickle.Unpickler):
    """Reads a checkpoint's plain values. Every class or function that it names becomes an empty dictionary."""

    def find_class(self, module: str, name: str) -> Any:
        return lambda *arguments: _Nothing()

    def persistent_load(self, key: Any) -> None:
        return None


class _Nothing(dict[object, object]):
    def __setstate__(self, state: object) -> None:
        pass


def read_outline(path: Path) -> dict[str, Any]:
    """Read a checkpoint unverified and without its tensors, in a tenth of the time that torch.load takes."""
    try:
        contents = _WithoutTensors(io.BytesIO(_pickle_in(path))).load()
        if contents["format"] == FORMAT:
            return migrate(FORMAT, contents["format_version"], contents, path)
    except TimbrelError:
        raise
    except Exception:  # as in loading
        refuse_easyvcs([path])
    raise _unreadable(path)


def refuse_easyvcs(paths: Iterable[Path]) -> None:
    for path in filter(_is_easyvcs, paths):
        raise EasyVCCheckpointError(path)


def check_whole(path: Path) -> None:
    """Check the file against its checksums. torch.load ignores them, and would take flipped bits for weights."""
    _check_present(path)
    try:
        with zipfile.ZipFile(path) as archive:
            first_bad = archive.testzip()
    except Exception as error:  # as in loading
        raise _unreadable(path) from error
    if first_bad is not None:
        raise _unreadable(path)


def _check_present(path: Path) -> None:
    if not path.is_file():
        problem = "is a folder" if path.is_dir() else "does not exist"
        raise TimbrelError(f"The checkpoint {path} {problem}. Give a .pth file from a run's {FOLDER_NAME} folder.")


def _is_easyvcs(path: Path) -> bool:
    words = _words_in(path)
    return words >= _EASYVC_KEYS and FORMAT not in words


def _words_in(path: Path) -> set[str]:
    """Return the strings in the file's pickle, without loading it: it may hold objects that are unsafe."""
    try:
        return {word for _, word, _ in pickletools.genops(_pickle_in(path)) if isinstance(word, str)}
    except Exception:  # as in loading
        return set()


def _pickle_in(path: Path) -> bytes:
    with zipfile.ZipFile(path) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
        return archive.read(name)


def _unreadable(path: Path) -> TimbrelError:
    return TimbrelError(
        f"Cannot read {path}: it is cut short, damaged, or not a Timbrel checkpoint. Use another checkpoint."
    )


def find_checkpoint(place: Path) -> Path:
    """Return `place` itself if it is a file, and for a run's folder its best checkpoint or else its latest."""
    if not place.exists():
        raise TimbrelError(f"{place} does not exist. Give a run's folder, such as exp/vits/exp1, or a checkpoint.")
    if not place.is_dir():
        return place
    folder = place / FOLDER_NAME if (place / FOLDER_NAME).is_dir() else place
    if (folder / BEST_NAME).is_file():
        return folder / BEST_NAME
    steps, faults = {}, []
    for path in folder.iterdir():
        if NUMBERED_NAME.fullmatch(path.name):
            try:
                steps[path] = read_outline(path)["iters"]
            except TimbrelError as error:
                faults.append(error)
    if not steps and faults and isinstance(faults[0], EasyVCCheckpointError):
        raise faults[0]
    for fault in faults:
        log.warning(str(fault))
    if not steps:
        raise TimbrelError(f"{place} holds no checkpoint. Give a run's own folder, LOG_DIR/MODEL_NAME/EXP.")
    return max(steps, key=steps.__getitem__)


def is_run(place: Path) -> bool:
    """Say whether this is a run's folder, its folder of checkpoints or one of them, and not another toolkit's."""
    if place.is_dir():
        return (place / FOLDER_NAME).is_dir() or (place.name == FOLDER_NAME and any(place.glob("*.pth")))
    return FORMAT in _words_in(place)
