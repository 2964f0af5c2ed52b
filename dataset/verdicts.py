"""What becomes of each recording, and why."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dataset.hashing import hash_each, hash_of_part
from dataset.recordings import Recording
from dataset.surveying import survey_all
from util.survey import Flaw, Survey

DUPLICATE, LEFT_OUT = "duplicate", "left out"
_CLIPPED_SHARE = 0.001
_NARROW_SHARE = 0.6  # of the band that the model speaks in
_LEAST_SOUND_SHARE = 0.25


@dataclass(frozen=True)
class Piece:
    """A stretch that features are made of: samples `start` to `end` of a file."""

    path: Path
    key: str  # in the feature store
    channel: int | None
    rate: int
    start: int
    end: int

    @property
    def seconds(self) -> float:
        return (self.end - self.start) / self.rate


@dataclass(frozen=True)
class Verdict:
    recording: Recording
    audio_hash: str = ""
    survey: Survey | None = None
    flaw: Flaw | None = None  # why it is skipped
    original: str | None = None  # of a duplicate, the hash of the one that is used

    @property
    def word(self) -> str:
        if self.flaw is not None or self.survey is None:
            return "skipped"
        pieces = self.survey.pieces
        return "sliced" if len(pieces) > 1 else "used" if pieces[0] == self.survey.extent else "trimmed"

    def pieces(self) -> list[Piece]:
        if self.flaw is not None or (survey := self.survey) is None:
            return []
        keys = [
            self.audio_hash if one == survey.extent else hash_of_part(self.audio_hash, one) for one in survey.pieces
        ]
        return [
            Piece(self.recording.path, key, survey.channel, survey.rate, *bounds)
            for key, bounds in zip(keys, survey.pieces, strict=True)
        ]

    def warnings(self, sample_rate: int) -> dict[str, str]:
        """The figure behind each, for a model of this rate. The recording is used all the same."""
        if self.flaw is not None or (survey := self.survey) is None:
            return {}
        found = {}
        if survey.clipped_share > _CLIPPED_SHARE:
            found["clipping"] = f"{survey.clipped_share:.1%} of its samples"
        if survey.bandwidth < _NARROW_SHARE * sample_rate / 2:
            found["narrow bandwidth"] = f"nothing above {survey.bandwidth / 1000:.1f} kHz"
        if survey.sound_seconds < _LEAST_SOUND_SHARE * survey.seconds:
            found["little speech"] = f"{survey.sound_seconds:.1f} of {survey.seconds:.1f} seconds"
        return found

    def left_out(self, reason: str) -> "Verdict":
        return replace(self, flaw=Flaw(LEFT_OUT, reason))


def judge(recordings: Sequence[Recording], root: Path, listed: Collection[Recording] = ()) -> list[Verdict]:
    """One for each, in their order. `root` is the cache's, and `listed` are those whose split is prescribed."""
    found = dict(hash_each(recordings, "Reading recordings"))
    hashes = {recording: one for recording, one in found.items() if isinstance(one, str)}
    surveys, verdicts = survey_all(hashes, root), []
    for recording in recordings:
        if not isinstance(audio_hash := found[recording], str):
            verdicts.append(Verdict(recording, flaw=Flaw(audio_hash.kind, audio_hash.reason)))
        elif isinstance(result := surveys[audio_hash], Flaw):
            verdicts.append(Verdict(recording, audio_hash, flaw=result))
        else:
            verdicts.append(Verdict(recording, audio_hash, result))
    for index, original in _duplicates(verdicts, listed):
        flaw = Flaw(DUPLICATE, f"it has the same samples as {original.recording.name}")
        verdicts[index] = replace(verdicts[index], flaw=flaw, original=original.audio_hash)
    return verdicts


def _duplicates(verdicts: Sequence[Verdict], listed: Collection[Recording]) -> Iterator[tuple[int, Verdict]]:
    """The place of each, with the one that stays: chosen so that a later copy moves nothing to another split."""

    def precedence(index: int) -> tuple[bool, bool, int]:
        recording = verdicts[index].recording
        return recording not in listed, recording.text is None, os.stat(recording.path).st_mtime_ns

    alike: dict[str, list[int]] = {}
    for index, verdict in enumerate(verdicts):
        if verdict.survey is not None:
            alike.setdefault(verdict.survey.samples_digest, []).append(index)
    for indices in alike.values():
        if len(indices) > 1:
            first, *others = sorted(indices, key=precedence)
            yield from ((index, verdicts[first]) for index in others)
