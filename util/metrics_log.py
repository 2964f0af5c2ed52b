"""A run's metrics.jsonl: a line for each report and each validation, only ever appended to."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

FILE_NAME = "metrics.jsonl"
VALID = "valid/"  # the prefix of the main validation set's metrics


def append_record(path: Path, record: Mapping[str, float]) -> None:
    finite = {tag: value if math.isfinite(value) else None for tag, value in record.items()}  # JSON has no NaN
    with path.open("a+b") as file:
        if file.tell() > 0:
            file.seek(-1, os.SEEK_END)
            if file.read() != b"\n":  # a crash or a full disk cut the last line short
                file.write(b"\n")
        file.write(json.dumps(finite).encode() + b"\n")


def read_validations(path: Path) -> list[dict[str, Any]]:
    """The validations, without those that the run later went back on."""
    validations: list[dict[str, Any]] = []
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        try:
            record = json.loads(line)
            step, is_validation = int(record["step"]), f"{VALID}loss" in record
        except (ValueError, KeyError, TypeError):
            continue
        while validations and validations[-1]["step"] >= step:
            validations.pop()
        if is_validation:
            validations.append(record)
    return validations
