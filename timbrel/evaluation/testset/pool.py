"""Sorting the available recordings by speaker, and by whether a voice has trained on them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from dataset.cache.hashing import hash_each
from dataset.corpora import list_corpora
from dataset.corpus import slice_of
from dataset.layouts import find_recordings
from dataset.layouts.lists import RecordingNames, read_recording_list
from dataset.layouts.tables import trained_on
from dataset.recordings import Recording
from dataset.splits import Split, split_key
from timbrel.evaluation.candidate import Candidate
from timbrel.evaluation.models.whisper import WINDOW_SECONDS
from timbrel.evaluation.testset import clips
from util.errors import TimbrelError
from util.log import log

BySpeaker = dict[str, list[Recording]]
_LEAST_HALF_SECONDS = 3


class RecordingPool:
    """Recordings by their role in an evaluation. Each list is ordered by hash, which mixes a corpus's sessions."""

    def __init__(self) -> None:
        self.hashes: dict[Recording, str] = {}
        self.given: list[Recording] = []
        self.held_out: BySpeaker = {}  # the recordings that may be converted
        self.references: BySpeaker = {}  # the recordings from which centroids are taken
        self.validated: BySpeaker = {}  # the validation split
        self.real: BySpeaker = {}  # speech of the targets that no voice has learnt from
        self.prompts: BySpeaker = {}  # the reference speech of zero-shot targets
        self.is_usable = cache(clips.is_usable)  # cached, so that each bad recording gets one warning

    @classmethod
    def of_folder(cls, data: str) -> "RecordingPool":
        """Pool a folder's recordings for systems whose training data is not known."""
        pool = cls()
        pool.given = pool._hashed(find_recordings(Path(data)))
        pool.references = {speaker: pool._halved(own) for speaker, own in _by_speaker(pool.given).items()}
        pool.real = dict(pool.references)
        return pool

    def sentence(self, recording: Recording) -> str:
        """Return a key that all recordings of the same words share."""
        return split_key(recording.text, self.hashes[recording])

    def splits(self, recording: Recording) -> set[Split]:
        """Return the splits in which a voice has had this recording. Without a voice, none is known."""
        return set()

    def add_sources(self, sources: Sequence[Recording]) -> list[Recording]:
        """Add sources from outside the data. Those that validation converted are used only if there are no others."""
        hashed = self._hashed(sources)
        for speaker, recordings in _by_speaker(hashed).items():
            self.references.setdefault(speaker, recordings)
        fresh = [recording for recording in hashed if not self.splits(recording) - {"test"}]
        for speaker, recordings in _by_speaker(fresh or hashed).items():
            self.held_out[speaker] = list(dict.fromkeys([*self.held_out.get(speaker, ()), *recordings]))
        return hashed

    def _halved(self, recordings: list[Recording]) -> list[Recording]:
        """Cut a speaker's only recording in two, so that the half that is scored is no part of their centroid."""
        if len(recordings) != 1 or not self.is_usable(whole := recordings[0]):
            return recordings
        start = whole.span[0] if whole.span else 0.0
        if (seconds := next(clips.speech_up_to(2 * WINDOW_SECONDS, recordings))[1].seconds) < 2 * _LEAST_HALF_SECONDS:
            return recordings
        spans = (start, start + seconds / 2), (start + seconds / 2, start + seconds)
        halves = dict(slice_of(whole, self.hashes[whole], span) for span in spans)
        self.hashes.update(halves)
        return list(halves)

    def _hashed(self, recordings: Sequence[Recording]) -> list[Recording]:
        hashes = hash_recordings(recordings)
        self.hashes.update(hashes)
        return sorted(hashes, key=hashes.__getitem__)


class VoicePool(RecordingPool):
    """A pool that is divided by the splits that a voice has recorded."""

    def __init__(
        self, voice: Candidate, data: str | None, test_list: str | None, has_sources: bool, is_of_target: bool
    ) -> None:
        super().__init__()
        self._voice, self._is_of_target = voice, is_of_target
        own_roots = voice.corpora
        if data is None and voice.is_exported:
            raise TimbrelError(
                f"{voice.name} is exported, and names no data.", "Give its recordings with --data.", key="data"
            )
        gone = [root for root in own_roots if not root.exists()]
        if data is None and gone and not has_sources:
            raise TimbrelError(
                f"{voice.name} was trained on {gone[0]}, which is gone.", "Give it with --data.", key="data"
            )
        own_roots = [root for root in own_roots if root not in gone]
        roots = own_roots if data is None else [Path(data)]
        self.given = self._corpus(roots)
        listed = set(read_recording_list(Path(test_list), RecordingNames(self.given))) if test_list else None

        self._known_sentences = {self.sentence(one) for one in self.given if self.splits(one) & {"train", "valid"}}
        self._sort(self.given, listed)
        self.real = dict(self.held_out)
        if own_roots and roots != own_roots and not all(map(self._was_trained, voice.statistics.own_speakers)):
            self._borrow(self._corpus(own_roots))
        for speaker in voice.statistics.speakers:
            if speaker in self.references and not (self.real.get(speaker) or self.validated.get(speaker)):
                self.references[speaker] = self._halved(self.references[speaker])

    def splits(self, recording: Recording) -> set[Split]:
        return self._voice.split_record.splits_of(recording, self.hashes[recording])

    def by_others(self, sources: Sequence[Recording]) -> list[Recording]:
        """Leave out each speaker who has a recording in the data too, and so is a target under another name."""
        own = {self.hashes[one] for one in self.given}
        targets = {one.speaker for one in self._hashed(sources) if self.hashes[one] in own}
        others = [one for one in sources if one.speaker not in targets]
        return others or [one for one in sources if self.hashes.get(one) not in own]

    def renamed_speakers(self) -> list[str]:
        """List the data's speakers whom the voice does not have, though it was trained on their recordings."""
        speakers = {recording.speaker for recording in self._in_split(self.given, "train")}
        return sorted(speakers.difference(self._voice.statistics.speakers))

    def add_targets(self, recordings: Sequence[Recording]) -> None:
        """Add zero-shot targets, with a third of each one's recordings as prompt, centroid and ground truth."""
        recordings = self._hashed(recordings)
        check_targets(recordings, {*self._voice.statistics.speakers, *_by_speaker(self._in_split(recordings, "train"))})
        for speaker, own in _by_speaker(recordings).items():
            self.prompts[speaker], self.references[speaker], self.real[speaker] = own[2::3], own[0::3], own[1::3]

    def _sort(self, corpus: Sequence[Recording], listed: set[Recording] | None) -> None:
        """Give each recording its role. Those that are `listed` replace the test split."""
        for speaker, recordings in _by_speaker(corpus).items():
            if listed is not None:
                held_out = [one for one in recordings if one in listed]
            elif speaker in self._voice.statistics.speakers:
                held_out = self._in_split(recordings, "test") or [one for one in recordings if not self.splits(one)]
            else:  # where the others read the same prompts, an unseen speaker's should be unseen too
                held_out = [one for one in recordings if self.sentence(one) not in self._known_sentences] or recordings
            self.held_out[speaker] = held_out
            self.references[speaker] = self._in_split(recordings, "train") or recordings
            self.validated[speaker] = self._in_split(recordings, "valid")

    def _borrow(self, own_corpus: Sequence[Recording]) -> None:
        """Take the targets' real speech from the run's own data, where the data that was given lacks it."""
        for speaker, recordings in _by_speaker(own_corpus).items():
            if not self._was_trained(speaker) and (trained := self._in_split(recordings, "train")):
                self.references[speaker] = trained
                self.validated[speaker] = self._in_split(recordings, "valid")
                self.real[speaker] = self.real.get(speaker) or self._in_split(recordings, "test")

    def _was_trained(self, speaker: str) -> bool:
        return bool(self._in_split(self.references.get(speaker, ()), "train"))

    def _in_split(self, recordings: Iterable[Recording], split: Split) -> list[Recording]:
        return [recording for recording in recordings if split in self.splits(recording)]

    def _corpus(self, roots: Sequence[Path]) -> list[Recording]:
        """List the recordings in `roots` as training saw them, with its slices and its names for the speakers."""
        speakers, config = self._voice.statistics.own_speakers, self._voice.config
        is_own = roots == self._voice.corpora
        is_one_speaker = is_own and len(speakers) == 1 and not config.get("split", {}).get("held_out_speakers")
        with trained_on(speakers if is_own else ()):
            listed = list_corpora(roots, is_one_speaker and config.get("single_speaker", False)).recordings
        if self._is_of_target and len(speakers) == 1:
            listed = [replace(one, speaker=speakers[0]) for one in listed]
        recordings = self._sliced(self._hashed(listed))
        if len(speakers) > 1 or speakers[0] in {recording.speaker for recording in recordings}:
            return recordings
        # A single speaker is named after their folder, which may have been renamed since, or have held several.
        aliases = {recording.speaker for recording in self._in_split(recordings, "train")}
        aliases.difference_update(self._voice.statistics.inherited)
        renamed = {one: replace(one, speaker=speakers[0]) for one in recordings if one.speaker in aliases}
        self.hashes.update({new: self.hashes[old] for old, new in renamed.items()})
        return [renamed.get(recording, recording) for recording in recordings]

    def _sliced(self, recordings: Sequence[Recording]) -> list[Recording]:
        """Replace each recording that training divided among the splits by its slices."""
        parts: list[Recording] = []
        for whole in recordings:
            slices = dict(self._voice.split_record.slices_of(whole, self.hashes[whole]))
            self.hashes.update(slices)
            parts += slices or [whole]
        return sorted(parts, key=self.hashes.__getitem__)


def check_targets(recordings: Sequence[Recording], trained: Collection[str]) -> None:
    for speaker, own in _by_speaker(recordings).items():
        if speaker in trained:
            raise TimbrelError(f"The voice is trained on {speaker}. Give --targets only new speakers.")
        if len(own) < 3:
            raise TimbrelError(f"--targets needs three or more recordings of each speaker, and has fewer of {speaker}.")


def hash_recordings(recordings: Sequence[Recording]) -> dict[Recording, str]:
    hashes = {}
    for recording, found in hash_each(recordings, "Finding the test recordings"):
        if isinstance(found, str):
            hashes[recording] = found
        else:
            log.warning(f"{found} Skipping it.")
    return hashes


def _by_speaker(recordings: Iterable[Recording]) -> BySpeaker:
    grouped = defaultdict(list)
    for recording in recordings:
        grouped[recording.speaker].append(recording)
    return dict(sorted(grouped.items()))
