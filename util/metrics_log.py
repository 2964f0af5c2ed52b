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


def is_validation(record: Mapping[str, Any]) -> bool:
    return f"{VALID}loss" in record


def read_records(path: Path) -> list[dict[str, Any]]:
    """Read the records in order, without damaged lines and without the steps that the run later went back on."""
    records: list[dict[str, Any]] = []
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        try:
            step = int((record := json.loads(line))["step"])
        except (ValueError, KeyError, TypeError):
            continue
        # A validation is the last record of its step, so another of that step repeats the step.
        while records and (records[-1]["step"] > step or (records[-1]["step"] == step and is_validation(records[-1]))):
            records.pop()
        records.append(record)
    return records


def read_validations(path: Path) -> list[dict[str, Any]]:
    return list(filter(is_validation, read_records(path)))
