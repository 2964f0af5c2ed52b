"""Reading EasyVC's eval list, which is a JSON array of conversions."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from util.errors import TimbrelError
from util.files import user_path
from util.text import read_text

_FORM = '{"ID": "p1_p2_001", "src_wav": "source.wav", "trg_wav": ["target.wav"]}'


@dataclass(frozen=True)
class Conversion:
    id: str
    source: Path
    targets: tuple[Path, ...]


def read_eval_list(path: Path) -> list[Conversion]:
    try:
        entries = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise TimbrelError(f"{path} is not JSON: {error}. Write an array of entries such as {_FORM}") from error
    if not isinstance(entries, list) or not entries:
        raise TimbrelError(f"{path} lists no conversions. Write an array of entries such as {_FORM}")
    conversions = [_conversion(entry, f"{path}, entry {number}") for number, entry in enumerate(entries, 1)]
    ((name, count),) = Counter(one.id for one in conversions).most_common(1)
    if count > 1:
        raise TimbrelError(f"{path} has the ID '{name}' {count} times, and each names an output. Make them differ.")
    return conversions


def shard(conversions: Sequence[Conversion], number: int, count: int) -> Sequence[Conversion]:
    """Divide the list into `count` contiguous parts, and return part `number`, counted from 1."""
    if not 1 <= number <= count:
        raise TimbrelError(f"--sge_task_id is {number}. It must be from 1 to --sge_n_tasks, which is {count}.")
    return conversions[len(conversions) * (number - 1) // count : len(conversions) * number // count]


def _conversion(entry: Any, place: str) -> Conversion:
    name, source, targets = (
        entry.get(key) if isinstance(entry, dict) else None for key in ("ID", "src_wav", "trg_wav")
    )
    targets = [targets] if isinstance(targets, str) else targets
    paths = [source, *targets] if isinstance(targets, list) and targets else [None]
    if not isinstance(name, str | int) or not all(
        isinstance(path, str) and path and "\0" not in path for path in paths
    ):
        raise TimbrelError(f"{place} needs an ID, a src_wav and at least one trg_wav, as in {_FORM}")
    if name == "" or set(str(name)) & set("/\\\0"):
        raise TimbrelError(f"{place}: the ID {name!r} cannot be part of a file's name. Give it one without slashes.")
    source, *targets = (user_path(str(path)) for path in paths)
    return Conversion(str(name), source, tuple(targets))
