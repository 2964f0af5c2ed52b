"""Tables in JSON, such as Hugging Face's metadata.jsonl and NeMo's manifests: an object for each row."""

import json
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from dataset.layouts.tables import PATH, Headings, Row, Table, table_lines
from util.errors import TimbrelError

JSON_SUFFIXES = (".jsonl", ".json")
_MOST_KEYS = 1000


class JsonTable(Table):
    """The keys are the header. A .json file with no key for the recording is about something else."""

    def __init__(self, path: Path, roles: Mapping[str, Headings], is_recording: Callable[[str], bool]) -> None:
        self.path, self._roles, self._is_recording = path, roles, is_recording
        self.separator, self._head, self._first = ",", [], 1
        objects = list(_objects(path))
        keys = list(dict.fromkeys(key for _, one in objects for key in one))[:_MOST_KEYS]
        places = self._places(keys)
        self.header = keys if PATH in places else []
        self.rows = [Row(line, [_cell(one.get(key)) for key in keys]) for line, one in objects] if self.header else []
        self.columns = {role: self._one_of(role, columns) for role, columns in places.items() if self.header}
        self.name_column = self.columns.get(PATH)
        if not self.header and path.suffix.lower() == ".jsonl":
            raise TimbrelError(f"{path}, line 1: no key names the recording. Call that one file_name or path.")


def _objects(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object with its line. Those of a list all have the list's, and any other document has none."""
    lines = ((number, line) for number, line in enumerate(table_lines(path), 1) if line.strip())
    if (first := next(lines, None)) is None:
        return
    if path.suffix.lower() == ".json" and not (first[1].lstrip().startswith("{") and first[1].rstrip().endswith("}")):
        whole = _parsed("\n".join(table_lines(path)), path, 1)
        yield from ((first[0], one) for one in (whole if isinstance(whole, list) else ()) if isinstance(one, dict))
        return
    for number, line in chain([first], lines):
        if not isinstance(found := _parsed(line, path, number), dict):
            raise TimbrelError(f'{path}, line {number}: it is no JSON object, such as {{"file_name": "001.wav"}}.')
        yield number, found


def _parsed(text: str, path: Path, line: int) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise TimbrelError(f"{path}, line {line + getattr(error, 'lineno', 1) - 1}: this is not valid JSON.") from error


def _cell(value: object) -> str:
    value = value.get("path") if isinstance(value, dict) else value  # how Hugging Face exports an audio column
    return "" if value is None else str(value).strip()
