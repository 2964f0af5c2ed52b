"""Looking up an audio file's dumped features by its path."""

import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from dataset.layouts.manifest import read_manifest
from dataset.recordings import Recording
from timbrel.easyvc.dump import Dump
from timbrel.easyvc.settings import EasyVCSettings
from util.config.settings import parse_settings
from util.errors import TimbrelError
from util.log import log


@dataclass(frozen=True)
class Listed:
    """A row of a metadata.csv, with the dump that holds its features."""

    recording: Recording
    dump: Dump

    def find(self, feature: str) -> Path | None:
        return self.dump.find(feature, self.recording)


class Catalogue:
    """Indexes the rows of a run's metadata, and of every data/<dataset>/<split>/metadata.csv beside it."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        """`config` is a checkpoint's. The catalogue is empty if the run did not come from an EasyVC config."""
        self._config, section = config, config.get("easyvc")
        self.settings = None if section is None else parse_settings(EasyVCSettings, section, "easyvc")

    def rows_of(self, path: Path) -> list[Listed]:
        return self._rows.get(os.path.realpath(path), [])

    def describe(self) -> str:
        return f"{self._config['data']} and the metadata beside it, with their features in {self._config['dump_dir']}"

    @cached_property
    def _rows(self) -> dict[str, list[Listed]]:
        rows = defaultdict(list)
        for metadata, dump in self._dumps().items():
            try:
                for recording in read_manifest(metadata):
                    rows[os.path.realpath(recording.path)].append(Listed(recording, dump))
            except TimbrelError as error:
                log.warning(f"{error} Its items cannot be found in the dump.")
        return rows

    def _dumps(self) -> dict[Path, Dump]:
        if (settings := self.settings) is None:
            return {}
        train_meta, dump_dir = Path(self._config["data"]), self._config["dump_dir"]
        dumps = {
            train_meta: Dump.of(dump_dir, settings, settings.train_set),
            Path(settings.dev_meta): Dump.of(dump_dir, settings, settings.dev_set),
        }
        for path in sorted(train_meta.parent.parent.parent.glob("*/*/metadata.csv")):
            if (dump := Dump.of(dump_dir, settings, path.parent.name, path.parents[1].name)).folder.is_dir():
                dumps.setdefault(path, dump)
        return dumps
