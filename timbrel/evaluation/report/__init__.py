"""The files that an evaluation leaves: the page with its pictures, the CSV and metrics.json."""

import json
from collections.abc import Sequence
from dataclasses import asdict

from timbrel.evaluation.folder import ReportFolder
from timbrel.evaluation.protocol import Protocol
from timbrel.evaluation.report.page import write_page
from timbrel.evaluation.report.tables import leaderboard_text, utterances_csv
from timbrel.evaluation.summary import FORMAT, FORMAT_VERSION, Summary
from timbrel.evaluation.systems import Result
from util.files import write_bytes
from util.log import log


def write_report(summary: Summary, protocol: Protocol, results: Sequence[Result], folder: ReportFolder) -> None:
    """metrics.json comes last: a folder that has it is complete."""
    write_page(summary, protocol, results, folder)
    # With a byte-order mark, or Excel would read it as a legacy encoding.
    write_bytes(folder.utterances, utterances_csv(protocol, results, folder).encode("utf-8-sig", "backslashreplace"))
    contents = {"format": FORMAT, "format_version": FORMAT_VERSION, **asdict(summary)}
    write_bytes(folder.metrics, json.dumps(contents, indent=1, allow_nan=False).encode())
    log.info(leaderboard_text(summary))
    log.info(f"Open {folder.page} to see every metric and to listen.")
