"""Finding, checking and reading checkpoint files. docs/developing.md describes the format."""

import pickletools
import re
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from util.errors import TimbrelError
from util.log import log

FORMAT = "timbrel-checkpoint"
FORMAT_VERSION = 1
FOLDER_NAME = "ckpt"
BEST_NAME = "best.pth"
AVERAGE_NAME = "average.pth"
NUMBERED_NAME = re.compile(r"(epoch|step)_\d+\.pth")
_EASYVC_KEYS = {"model", "epochs", "iters"}


class EasyVCCheckpointError(TimbrelError):
    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} was not written by Timbrel, but looks like EasyVC's. EasyVC's checkpoints cannot be loaded, since "
            "the networks differ. Train anew under another -e: the same config and dump work as they are."
        )


def read_checkpoint(path: Path, required: Iterable[str], lazily: bool = False) -> dict[str, Any]:
    """`lazily` maps the tensors and checks none of them: quick, but on Windows the file cannot then be moved."""
    (_check_present if lazily else check_whole)(path)
    try:
        contents = torch.load(path, map_location="cpu", weights_only=True, mmap=lazily)
    except Exception as error:  # a damaged archive or pickle can raise almost anything
        raise (EasyVCCheckpointError(path) if _is_easyvcs(path) else _unreadable(path)) from error
    if not isinstance(contents, dict) or contents.get("format") != FORMAT:
        if _is_easyvcs(path):
            raise EasyVCCheckpointError(path)
        raise TimbrelError(f"{path} was not written by Timbrel. Other toolkits' checkpoints cannot be loaded.")
    if contents.get("format_version") != FORMAT_VERSION:
        raise TimbrelError(
            f"{path} has checkpoint format {contents.get('format_version')}, "
            f"and this Timbrel reads up to {FORMAT_VERSION}. Upgrade Timbrel."
        )
    if absent := [name for name in required if name not in contents]:
        raise TimbrelError(f"{path} is incomplete: it lacks {', '.join(absent)}. Use another checkpoint.")
    return contents


def refuse_easyvcs(paths: Iterable[Path]) -> None:
    for path in filter(_is_easyvcs, paths):
        raise EasyVCCheckpointError(path)


def check_whole(path: Path) -> None:
    """Hold the file against its checksums. torch.load ignores them, and would take flipped bits for weights."""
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
    """Those of its pickle, which is only listed: it may hold objects that are unsafe to load."""
    try:
        with zipfile.ZipFile(path) as archive:
            (name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
            with archive.open(name) as file:
                return {word for _, word, _ in pickletools.genops(file) if isinstance(word, str)}
    except Exception:  # as in loading
        return set()


def _unreadable(path: Path) -> TimbrelError:
    return TimbrelError(
        f"Cannot read {path}: it is cut short, damaged, or not a Timbrel checkpoint. Use another checkpoint."
    )


def find_checkpoint(place: Path) -> Path:
    """`place` itself if it is a file; for a run's folder, its best checkpoint or else its latest."""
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
                steps[path] = read_checkpoint(path, ["iters"], lazily=True)["iters"]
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
    """Whether this is a run's folder, its folder of checkpoints or one of them, and not another toolkit's."""
    if place.is_dir():
        return (place / FOLDER_NAME).is_dir() or (place.name == FOLDER_NAME and any(place.glob("*.pth")))
    return FORMAT in _words_in(place)
