"""Reading a finished report, and giving its audio files names that tell a listener nothing."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dataset.cache.hashing import hash_file
from model.files.migrations import migrate
from timbrel.evaluation.folder import ReportFolder
from timbrel.evaluation.report.summary import FORMAT
from util.errors import TimbrelError


@dataclass(frozen=True)
class Clip:
    system: str
    pair: int
    sentence: int
    path: Path
    digest: str

    @property
    def id(self) -> str:
        """A hash of the system, pair and audio, so that no key can be lost and no vote counts for changed audio."""
        return hashlib.sha256(json.dumps([self.system, self.pair, self.digest]).encode()).hexdigest()[:16]


def read_metrics(report: ReportFolder) -> dict[str, Any]:
    try:
        metrics = json.loads(report.metrics.read_bytes())
        if metrics["format"] != FORMAT:
            raise ValueError
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise TimbrelError(
            f"{report.path} holds no finished report. Give the folder that evaluate, compare or score wrote with -o."
        ) from error
    metrics = migrate(FORMAT, metrics.get("format_version"), metrics, report.metrics)
    if "pairs" not in metrics:
        raise TimbrelError(
            f"{report.path} does not list its pairs, which a study needs.", "Run the command that made it again."
        )
    return metrics


def clips_of(report: ReportFolder, metrics: dict[str, Any]) -> list[Clip]:
    return [
        Clip(name, pair["number"], pair["sentence"], path, hash_file(path))
        for name, facts in metrics["systems"].items()
        for pair in metrics["pairs"]
        if (path := report.audio(facts["audio"], pair["number"])).is_file()
    ]
