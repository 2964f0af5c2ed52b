"""Reporting the verdicts as a CSV file, as a table by speaker, and as warnings."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from dataset.prepare.checks import LEFT_OUT, OTHER_SPEAKER, Verdict
from dataset.recordings import Recording, Split
from util.errors import TimbrelError, name_few
from util.files import write_bytes
from util.log import log
from util.tables import csv_bytes

_OUTCOMES = ("used", "trimmed", "sliced", "skipped")
_HEADER = (
    *("recording", "speaker", "verdict", "reason", "detail", "warnings", "split"),
    *("seconds", "seconds_kept", "pieces", "sample_rate", "transcript", "file"),
)
_LEAST_SPEAKER_SECONDS = 60
_MOST_NAMED = 20


@dataclass(frozen=True)
class Report:
    verdicts: Sequence[Verdict]
    splits: Mapping[Recording, Split]
    sample_rate: int  # the model's

    def write(self, path: Path) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_bytes(path, csv_bytes(self._rows()))
        except OSError as error:  # a read-only cache that has all the features will do for training
            log.warning(f"Cannot write the verdicts to {path}: {error.strerror}.")
        else:
            log.info(f"The verdict on each recording is in {path}.")

    def by_speaker(self) -> str:
        rows = [["speaker", *_OUTCOMES, "minutes kept", "warnings"]]
        for speaker, verdicts in sorted(self._speakers().items()):
            counts = Counter(verdict.word for verdict in verdicts)
            warned = Counter(kind for verdict in verdicts for kind in verdict.warnings(self.sample_rate))
            notes = [f"{kind} in {count}" for kind, count in sorted(warned.items())]
            notes += ["too little speech"] * _has_too_little(verdicts)
            minutes = sum(segment.seconds for verdict in verdicts for segment in verdict.segments()) / 60
            rows.append(
                [speaker or "(none)", *(str(counts[one]) for one in _OUTCOMES), f"{minutes:.1f}", ", ".join(notes)]
            )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:-1], widths[1:-1]), row[-1]]).rstrip()
            for row in rows
        )

    def warn(self, learns_voices: bool) -> None:
        warned = defaultdict(list)
        for verdict in self.verdicts:
            for kind, detail in verdict.warnings(self.sample_rate).items():
                is_notice = verdict.scan is not None and kind in verdict.scan.notices
                warned[kind].append(verdict.recording.name + (f" ({detail})" if is_notice else ""))
        for kind, names in warned.items():
            log.warning(f"{kind.capitalize()} in {len(names)} recording(s), which are used: {name_few(names)}.")
        short = [speaker for speaker, verdicts in self._speakers().items() if _has_too_little(verdicts)]
        if short and learns_voices:
            log.warning(f"Too little speech to learn a voice well, under a minute each: {name_few(short)}.")

    def _speakers(self) -> dict[str, list[Verdict]]:
        grouped = defaultdict(list)
        for verdict in self.verdicts:
            grouped[verdict.recording.speaker].append(verdict)
        return grouped

    def _rows(self) -> Iterator[Sequence[object]]:
        yield _HEADER
        for verdict in self.verdicts:
            one, scan, rejection, segments = verdict.recording, verdict.scan, verdict.rejection, verdict.segments()
            warnings = "; ".join(f"{kind} ({metric})" for kind, metric in verdict.warnings(self.sample_rate).items())
            kind, reason = (rejection.kind, rejection.reason) if rejection else (None, None)
            split, kept = None if rejection else self.splits.get(one), sum(segment.seconds for segment in segments)
            yield (
                *(one.name, one.speaker, verdict.word, kind, reason, warnings, split),
                *(scan and round(scan.seconds, 2), round(kept, 2), len(segments), scan and scan.rate),
                *(one.text, str(one.path)),
            )


def check_report_path(path: Path) -> None:
    """Refuse to replace any file but an earlier report, since it might be the user's manifest."""
    header = csv_bytes([_HEADER]).rstrip()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            with path.open("rb") as file:
                if file.read(len(header)) not in (header, b""):
                    raise TimbrelError(f"{path} exists, and is no earlier report. Give -o another name.")
    except OSError as error:
        raise TimbrelError(f"Cannot write {path}: {error.strerror}. Give -o the name of a CSV file.") from error


def log_skipped(verdicts: Sequence[Verdict]) -> None:
    """Warn of the skipped recordings. Those that are left out for the same reason share a line."""
    rejected, left_out = [], defaultdict(list)
    for verdict in verdicts:
        if (rejection := verdict.rejection) is not None and rejection.kind in (LEFT_OUT, OTHER_SPEAKER):
            left_out[rejection.reason].append(verdict.recording.name)
        elif rejection is not None:
            rejected.append(f"Skipping {verdict.recording.name}: {rejection.reason}.")
    for line in rejected[:_MOST_NAMED]:
        log.warning(line)
    if len(rejected) > _MOST_NAMED:
        log.warning(f"Skipping {len(rejected) - _MOST_NAMED} more.")
    for reason, names in left_out.items():
        log.warning(f"Leaving out {len(names)} recording(s) ({name_few(names)}). Of each: {reason}.")


def _has_too_little(verdicts: Sequence[Verdict]) -> bool:
    seconds = sum(one.scan.sound_seconds for one in verdicts if one.scan and not one.rejection)
    return 0 < seconds < _LEAST_SPEAKER_SECONDS
