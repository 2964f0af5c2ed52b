"""Choosing the conversions of an evaluation, and the real speech that they are compared with."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, get_args

from dataset.corpora import find_sources
from dataset.layouts import find_recordings
from dataset.recordings import Recording
from model.settings import ModelSettings
from timbrel.evaluation.candidate import Candidate
from timbrel.evaluation.folder import SOURCE, PathLike, flag_path
from timbrel.evaluation.models.whisper import WINDOW_SECONDS
from timbrel.evaluation.testset import clips
from timbrel.evaluation.testset.pairs import Conversion, read_pairs, sources_elsewhere
from timbrel.evaluation.testset.pool import RecordingPool, VoicePool
from util.errors import TimbrelError, name_few
from util.log import log
from util.seeds import derive_seed

# Whether the voice was trained on the source's speaker. It is "all" if only other tools' audio is scored.
Group = Literal["seen", "unseen", "all"]


@dataclass(frozen=True)
class Selection:
    """The user's choices about the test set, named after their flags. All paths are absolute."""

    data: str | None = None
    sources: str | None = None
    test_list: str | None = None
    pairs: str | None = None
    count: int = 60  # the most conversions in each group, unless `pairs` lists them
    targets: str | None = None
    is_of_target: bool = False  # whether all of `data` is the only speaker of the voice, whatever its folders are named

    @classmethod
    def of(cls, count: int = 60, **places: PathLike | None) -> "Selection":
        """Check `count`, and make each of the `places` that is given absolute."""
        if not isinstance(count, Integral) or count < 1:
            raise TimbrelError(f"count is a whole number above 0, and not {count!r}.")
        paths: dict[str, Any] = {key: flag_path(key, one) for key, one in places.items() if one is not None}
        return cls(count=int(count), **paths)

    def check_fits(self, models: Sequence[ModelSettings]) -> None:
        if self.targets and not any(model.speaker.takes_references for model in models):
            raise TimbrelError("--targets needs a voice with a speaker encoder, such as that of the config any_to_any.")


@dataclass(frozen=True)
class Pair:
    """One conversion of the test set."""

    number: int  # from 1
    source: Recording
    target: str
    group: Group
    sentence: str  # pairs that share it are resampled together
    real: Recording | None  # the ground truth, which is the target's own speech
    is_parallel: bool  # whether `real` is the same sentence as the source

    def spoken_in(self, row: str) -> Recording:
        """Return the recording that the row SOURCE or TARGET plays for this pair, which must have one."""
        recording = self.source if row == SOURCE else self.real
        assert recording is not None
        return recording


@dataclass(frozen=True)
class Protocol:
    pairs: Sequence[Pair]
    references: Mapping[str, Sequence[Recording]]  # each speaker's real speech, for centroids and for kNN
    hashes: Mapping[Recording, str]
    warnings: Sequence[str]
    prompts: Mapping[str, Sequence[Recording]]  # the reference speech of each zero-shot target
    speakers: Collection[str]  # every speaker of the data

    @property
    def groups(self) -> dict[Group, list[Pair]]:
        """The pairs of each group that has any."""
        return {name: own for name in get_args(Group) if (own := [one for one in self.pairs if one.group == name])}

    def fingerprint(self) -> int:
        """Hash all recordings, speakers and transcripts, so that kept scores are reused only for the same test set."""

        def known_by(recording: Recording | None) -> str:
            return "" if recording is None else f"{self.hashes[recording]} {recording.speaker} {recording.text}"

        pairs = [f"{known_by(pair.source)} {pair.target} {known_by(pair.real)}" for pair in self.pairs]
        speech = (one for recordings in (*self.references.values(), *self.prompts.values()) for one in recordings)
        return derive_seed(*pairs, *map(known_by, speech))


def build_protocol(voice: Candidate, selection: Selection) -> Protocol:
    """Build the test set from the recordings that `voice` has held out, and from those that `selection` names."""
    pool = VoicePool(voice, selection.data, selection.test_list, selection.sources is not None, selection.is_of_target)
    speakers, warnings = voice.statistics.speakers, []
    if selection.targets:
        pool.add_targets(find_recordings(Path(selection.targets)))
    # A speaker that a fine-tuned voice has inherited is a target only where there is real speech to compare with.
    own = [name for name in speakers if name not in voice.statistics.inherited or pool.references.get(name)]
    targets = list(pool.prompts) or own
    outside = pool.add_sources(find_sources(selection.sources, speakers)) if selection.sources else []
    if selection.pairs is not None:
        conversions = _read_conversions(Path(selection.pairs), pool, outside, pool.prompts or speakers, "the voice")
    elif not (conversions := _choose(pool, speakers, targets, selection.count)) and not selection.sources:
        place = voice.config.get("sources")
        origin = place or "the demo corpus, which is synthetic speech"
        if len(targets) > 1:
            warnings.append(f"The data has no test recording, so the sources are from {origin}.")
        elif not place:
            warnings.append(f"The sources are from {origin}, so real speech may score otherwise.")
        log.info(f"The sources are from {origin}. --sources names others.")
        pool.add_sources(pool.by_others(find_sources(place, targets)))
        conversions = _choose(pool, speakers, targets, selection.count)
    if not conversions:
        raise TimbrelError(
            "There is no held-out recording of anyone but the target to convert.",
            "Give --sources a folder of others' speech, or train with split.test above 0.",
            key="sources",
        )
    if renamed := pool.renamed_speakers():
        warnings.append(
            f"The voice was trained on recordings of {name_few(renamed)}, under another name. "
            "They count as unseen unless their folder gets its old name back."
        )
    return _assembled(pool, conversions, speakers, warnings)


def protocol_of_pairs(selection: Selection) -> Protocol:
    """Build the test set from a list of pairs alone, without a voice. The speakers of `data` are the targets."""
    if selection.pairs is None or selection.data is None:
        raise TimbrelError("Without a voice, nothing says what to score.", "Give --pairs and --data.", key="pairs")
    pool = RecordingPool.of_folder(selection.data)
    targets = list(pool.references)
    outside = pool.add_sources(find_sources(selection.sources, targets)) if selection.sources else []
    return _assembled(pool, _read_conversions(Path(selection.pairs), pool, outside, targets, selection.data), None, [])


def _read_conversions(
    path: Path, pool: RecordingPool, outside: Sequence[Recording], targets: Collection[str], owner: str
) -> list[Conversion]:
    known = [*pool.given, *outside]
    conversions = read_pairs(path, [*known, *pool.add_sources(sources_elsewhere(path, known))], targets, owner)
    for source, _ in conversions:
        clips.read_clip(source)  # an unreadable source that was named is an error, and is not skipped
    return conversions


def _assembled(
    pool: RecordingPool, conversions: Sequence[Conversion], seen: Collection[str] | None, warnings: Sequence[str]
) -> Protocol:
    """Give each conversion its ground truth, and each speaker real speech that is not scored, for their centroid."""
    pairs, times_used = [], Counter[Recording]()
    for number, (source, target) in enumerate(conversions, 1):
        sentence = pool.sentence(source)
        parallel = [one for one in pool.real.get(target, ()) if one != source and pool.sentence(one) == sentence]
        choices = [*parallel, *sorted(_real_speech(pool, target), key=times_used.__getitem__)]
        if real := next(filter(pool.is_usable, choices), None):
            times_used[real] += 1
        group: Group = "all" if seen is None else "seen" if source.speaker in seen else "unseen"
        pairs.append(Pair(number, source, target, group, sentence, real, real in parallel))

    scored = {*times_used, *(pair.source for pair in pairs)}
    references = {}
    for speaker in sorted({name for pair in pairs for name in (pair.source.speaker, pair.target)}):
        recordings = pool.references.get(speaker, [])
        others = [one for one in recordings if one not in scored]
        reused = [one for one in recordings if one in scored]
        references[speaker] = others if any(map(pool.is_usable, others)) else reused
    warnings = [*warnings, *_shortcomings(references, scored)]
    return Protocol(pairs, references, pool.hashes, warnings, pool.prompts, {*pool.references, *references})


def _shortcomings(references: Mapping[str, Sequence[Recording]], scored: Collection[Recording]) -> Iterator[str]:
    if lacking := [speaker for speaker, recordings in references.items() if not recordings]:
        yield f"There is no real speech of {name_few(lacking)} to compare with. Give their recordings as the data."
    if reused := [speaker for speaker, recordings in references.items() if recordings and recordings[0] in scored]:
        yield (
            f"Every recording of {name_few(reused)} is scored, so their centroids come from the same ones. "
            "Similarity and leakage are higher for it, most of all in the reference rows."
        )
    if long := [recording.name for recording in scored if clips.is_cut(recording)]:
        yield (
            f"Only the first {WINDOW_SECONDS} seconds of {name_few(long)} are scored, without a transcript. "
            "Cut long recordings into sentences."
        )


def _choose(pool: RecordingPool, speakers: Sequence[str], targets: Sequence[str], count: int) -> list[Conversion]:
    """Choose up to `count` conversions from seen speakers, and as many from unseen ones."""

    def mixed(names: Collection[str]) -> list[str]:
        """Shuffle by hash, since speakers whose names come first might share an accent or a sex."""
        return sorted(names, key=lambda name: derive_seed("speaker", name))

    conversions: list[Conversion] = []
    for seen in (True, False):
        sources = {name: pool.held_out[name] for name in mixed(pool.held_out) if (name in speakers) == seen}
        conversions += islice(spread_evenly(sources, mixed(targets), pool.sentence, pool.is_usable), count)
    return conversions


def _real_speech(pool: RecordingPool, target: str) -> Sequence[Recording]:
    """List the candidates for a target's ground truth. Training data will do, if some is left for the centroid."""
    references = pool.references.get(target, [])
    choices = pool.real.get(target) or pool.validated.get(target) or references
    leaves_none = set(references) <= set(choices)
    return choices[len(choices) // 2 :] if leaves_none else choices


def spread_evenly(
    sources: Mapping[str, Sequence[Recording]],
    targets: Sequence[str],
    sentence: Callable[[Recording], str],
    is_usable: Callable[[Recording], bool],
) -> Iterator[Conversion]:
    """Yield every conversion once, in an order that is balanced wherever it is cut off.

    Source speakers take turns, each goes through the targets in turn, and the least used sentence comes first.
    """
    used: Counter[str | Recording] = Counter()

    def of_speaker(place: int, speaker: str) -> Iterator[Conversion]:
        # Each speaker starts at another target, so that the first round reaches them all.
        first = (targets.index(speaker) + 1 if speaker in targets else place) % len(targets)
        left = {name: list(sources[speaker]) for name in (*targets[first:], *targets[:first]) if name != speaker}
        while any(left.values()):
            for target, recordings in left.items():
                while recordings:
                    recording = min(recordings, key=lambda one: (used[one], used[sentence(one)]))
                    recordings.remove(recording)
                    if is_usable(recording):
                        used.update([recording, sentence(recording)])
                        yield recording, target
                        break

    turns = [of_speaker(place, speaker) for place, speaker in enumerate(sources)]
    while turns:
        for turn in list(turns):
            if (conversion := next(turn, None)) is None:
                turns.remove(turn)
            else:
                yield conversion
