"""Checking each recording: scanning it in a worker process, and deciding what becomes of it."""

import json
import math
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from dataset.cache.folders import entry_folder, entry_path, mark_used, read_json_entry, write_entry
from dataset.cache.hashing import hash_each, hash_of_part
from dataset.corpus import slice_of
from dataset.recordings import Recording
from util.audio.core import Audio, mix_down
from util.audio.reader import OpenFile
from util.audio.scan import SCAN_VERSION, AudioScan, AudioScanner, Rejection
from util.errors import TimbrelError
from util.process.workers import cores, in_workers

DUPLICATE, LEFT_OUT, OTHER_SPEAKER = "duplicate", "left out", "other speaker"
_CLIPPED_SHARE = 0.001
_NARROW_SHARE = 0.6  # of the band that the model synthesises
_LEAST_SOUND_SHARE = 0.25

_FILES_FOR_A_WORKER = 20  # fewer files are scanned in the time that another worker takes to start


@dataclass(frozen=True)
class Segment:
    """The samples `start` to `end` of a file, from which one item's features are extracted."""

    path: Path
    key: str  # in the feature store
    channel: int | None
    rate: int
    start: int
    end: int

    @property
    def seconds(self) -> float:
        return (self.end - self.start) / self.rate

    def read(self, file: OpenFile) -> Audio:
        with file.reading(self.path) as reader:
            blocks = [mix_down(block, self.channel) for block in reader.blocks(self.start, self.end)]
        if sum(map(len, blocks)) != self.end - self.start:
            raise TimbrelError(
                f"{self.path} has changed while it was being prepared.", "Run the command again.", "retry"
            )
        return Audio(np.concatenate(blocks), self.rate)


@dataclass(frozen=True)
class Verdict:
    """The result of checking one recording: its scan, or the reason why it is skipped."""

    recording: Recording
    audio_hash: str = ""
    scan: AudioScan | None = None
    rejection: Rejection | None = None  # why it is skipped
    original: str | None = None  # for a duplicate, the hash of the copy that is used

    @property
    def word(self) -> str:
        """The outcome as the report names it: used, trimmed, sliced or skipped."""
        if self.rejection is not None or self.scan is None:
            return "skipped"
        segments = self.scan.segments
        return "sliced" if len(segments) > 1 else "used" if segments[0] == self.scan.extent else "trimmed"

    def segments(self) -> list[Segment]:
        if self.rejection is not None or (scan := self.scan) is None:
            return []
        keys = [self.audio_hash if one == scan.extent else hash_of_part(self.audio_hash, one) for one in scan.segments]
        return [
            Segment(self.recording.path, key, scan.channel, scan.rate, *bounds)
            for key, bounds in zip(keys, scan.segments, strict=True)
        ]

    def slices(self) -> list[tuple[Recording, str]]:
        """Return each segment as a recording with its hash, or nothing if the recording is not sliced."""
        spans = [(one.start / one.rate, one.end / one.rate) for one in self.segments()]
        return [slice_of(self.recording, self.audio_hash, span) for span in spans] if len(spans) > 1 else []

    def warnings(self, sample_rate: int) -> dict[str, str]:
        """Return the measured value behind each kind of warning, for a model of this sample rate."""
        if self.rejection is not None or (scan := self.scan) is None:
            return {}
        found = dict(scan.notices)
        if scan.clipped_share > _CLIPPED_SHARE:
            found["clipping"] = f"{scan.clipped_share:.1%} of its samples"
        if scan.bandwidth < _NARROW_SHARE * sample_rate / 2:
            found["narrow bandwidth"] = f"nothing above {scan.bandwidth / 1000:.1f} kHz"
        if scan.sound_seconds < _LEAST_SOUND_SHARE * scan.seconds:
            found["little speech"] = f"{scan.sound_seconds:.1f} of {scan.seconds:.1f} seconds"
        return found

    def left_out(self, reason: str) -> "Verdict":
        return replace(self, rejection=Rejection(LEFT_OUT, reason))


def check_recordings(recordings: Sequence[Recording], root: Path, listed: Collection[Recording] = ()) -> list[Verdict]:
    """Return a verdict on each recording. `root` is the cache's, and `listed` have a prescribed split."""
    found = dict(hash_each(recordings, "Reading recordings"))
    hashes = {recording: one for recording, one in found.items() if isinstance(one, str)}
    scans, verdicts = _scan_all(hashes, root), []
    for recording in recordings:
        if not isinstance(audio_hash := found[recording], str):
            verdicts.append(Verdict(recording, rejection=Rejection(audio_hash.kind, audio_hash.reason)))
        elif isinstance(result := scans[audio_hash], Rejection):
            verdicts.append(Verdict(recording, audio_hash, rejection=result))
        else:
            verdicts.append(Verdict(recording, audio_hash, result))
    for index, original in _duplicates(verdicts, listed):
        rejection = Rejection(DUPLICATE, f"it has the same samples as {original.recording.name}")
        verdicts[index] = replace(verdicts[index], rejection=rejection, original=original.audio_hash)
    return verdicts


def _duplicates(verdicts: Sequence[Verdict], listed: Collection[Recording]) -> Iterator[tuple[int, Verdict]]:
    """Yield each duplicate's index with the original, which is chosen so that a new copy changes no split."""

    def precedence(index: int) -> tuple[bool, bool, int]:
        recording = verdicts[index].recording
        return recording not in listed, recording.text is None, os.stat(recording.path).st_mtime_ns

    alike: dict[str, list[int]] = {}
    for index, verdict in enumerate(verdicts):
        if verdict.scan is not None:
            alike.setdefault(verdict.scan.samples_digest, []).append(index)
    for indices in alike.values():
        if len(indices) > 1:
            first, *others = sorted(indices, key=precedence)
            yield from ((index, verdicts[first]) for index in others)


def _scan_all(hashes: Mapping[Recording, str], root: Path) -> dict[str, AudioScan | Rejection]:
    """Scan recordings, or take their scans from the cache, by hash. A rejection is not cached, and so is retried."""
    folder = entry_folder(root, "survey", SCAN_VERSION)
    found: dict[str, AudioScan | Rejection] = {}
    fresh: dict[str, Recording] = {}
    for recording, audio_hash in hashes.items():
        if kept := _read_scan(entry_path(folder, audio_hash, ".json")):
            found[audio_hash] = kept
        else:
            fresh.setdefault(audio_hash, recording)
    tasks = {(one.path, one.span): audio_hash for audio_hash, one in fresh.items()}
    in_order = sorted(tasks, key=lambda task: (task[0], task[1] or ()))
    workers = [AudioScanner()] * min(cores(), math.ceil(len(tasks) / _FILES_FOR_A_WORKER))
    for task, result in in_workers(workers, in_order, "Checking recordings", lambda task: task[0]):
        found[tasks[task]] = result
        if isinstance(result, AudioScan):
            write_entry(entry_path(folder, tasks[task], ".json"), json.dumps(asdict(result)).encode())
    return found


def _read_scan(path: Path) -> AudioScan | None:
    saved = read_json_entry(path)
    try:
        saved |= {"extent": tuple(saved["extent"]), "segments": tuple(map(tuple, saved["segments"]))}
        scan = AudioScan(**saved)
    except (TypeError, KeyError):
        return None
    mark_used(path)
    return scan
