"""What an evaluation converts, and what it holds the results against."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Literal

from dataset.corpora import find_sources
from dataset.layouts import find_recordings
from dataset.layouts.columns import ROLES
from dataset.layouts.lists import RecordingNames
from dataset.layouts.tables import PATH, Headings, Table
from dataset.recordings import Recording
from model.settings import ModelSettings
from timbrel.evaluation import clips
from timbrel.evaluation.candidate import Candidate
from timbrel.evaluation.folder import SOURCE
from timbrel.evaluation.material import RecordingPool
from timbrel.evaluation.models.whisper import WINDOW_SECONDS
from util.errors import TimbrelError, name_choices, name_few
from util.log import log
from util.seeds import derive_seed
from util.text import nfc

Group = Literal["seen", "unseen"]  # whether the voice was trained on the source's speaker
GROUPS: tuple[Group, ...] = ("seen", "unseen")

Conversion = tuple[Recording, str]  # the source and its target
_PAIR_ROLES = {
    PATH: Headings(("source", "src", "source_path", "src_wav"), (*ROLES[PATH].usual, *ROLES[PATH].others, "from")),
    "target": Headings(("target", "trg", "tgt", "target_speaker", "trg_spk", "tgt_spk"), ("to",)),
}
_EXAMPLE = "Write each line as a recording, a tab or a comma, then the target: anna/001.wav,ben"


@dataclass(frozen=True)
class Selection:
    """The user's say in the protocol. Paths are absolute."""

    data: str | None
    sources: str | None
    test_list: str | None
    pairs: str | None
    count: int  # the most conversions in each group, unless `pairs` lists them
    targets: str | None = None

    @property
    def places(self) -> list[str | None]:
        return [self.data, self.sources, self.targets]

    def check_fits(self, models: Sequence[ModelSettings]) -> None:
        if self.targets and not any(model.speaker.takes_references for model in models):
            raise TimbrelError("--targets needs a voice with a speaker encoder, such as that of the config any_to_any.")


@dataclass(frozen=True)
class Pair:
    number: int  # from 1
    source: Recording
    target: str
    group: Group
    sentence: str  # pairs that share it are resampled together
    real: Recording | None  # the target's own speech
    is_parallel: bool  # whether that is the same sentence

    def spoken_in(self, row: str) -> Recording:
        """The recording in the SOURCE or the TARGET row, which must have one."""
        recording = self.source if row == SOURCE else self.real
        assert recording is not None
        return recording


@dataclass(frozen=True)
class Protocol:
    pairs: Sequence[Pair]
    references: Mapping[str, Sequence[Recording]]  # of every source and target, for centroids and nearest neighbours
    hashes: Mapping[Recording, str]
    warnings: Sequence[str]
    prompts: Mapping[str, Sequence[Recording]]  # of targets that no voice was trained on: its references for them

    def fingerprint(self) -> int:
        def known_by(recording: Recording | None) -> str:
            return "" if recording is None else f"{self.hashes[recording]} {recording.speaker} {recording.text}"

        pairs = [f"{known_by(pair.source)} {pair.target} {known_by(pair.real)}" for pair in self.pairs]
        speech = (one for recordings in (*self.references.values(), *self.prompts.values()) for one in recordings)
        return derive_seed(*pairs, *map(known_by, speech))


def build_protocol(voice: Candidate, selection: Selection) -> Protocol:
    pool = RecordingPool(voice, selection.data, selection.test_list, selection.sources is not None)
    speakers, is_usable, warnings = voice.statistics.speakers, cache(clips.is_usable), []
    # A speaker that a fine-tuned voice has inherited is a target only where there is real speech to compare with.
    targets = [name for name in speakers if name not in voice.statistics.inherited or pool.references.get(name)]
    prompts = pool.add_targets(find_recordings(Path(selection.targets))) if selection.targets else {}
    targets = list(prompts) or targets
    outside = pool.add_sources(find_sources(selection.sources, speakers)) if selection.sources else []
    if selection.pairs is not None:
        conversions = read_pairs(Path(selection.pairs), [*pool.given, *outside], prompts or speakers)
        for source, _ in conversions:
            clips.read_clip(source)  # what was asked for by name is not silently skipped
    elif not (conversions := _choose(pool, speakers, targets, selection.count, is_usable)) and not selection.sources:
        place = voice.config.get("sources")
        origin = place or "the demo corpus, which is synthetic speech"
        if len(targets) > 1:
            warnings.append(f"The data has no test recording, so the sources are from {origin}.")
        else:
            log.info(f"The voice has one speaker, so the sources are from {origin}. --sources names others.")
        pool.add_sources(find_sources(place, targets))
        conversions = _choose(pool, speakers, targets, selection.count, is_usable)
    if not conversions:
        raise TimbrelError(
            "There is no held-out recording of anyone but the target to convert. "
            "Give --sources a folder of others' speech, or train with split.test above 0."
        )

    pairs, times_used = [], Counter[Recording]()
    for number, (source, target) in enumerate(conversions, 1):
        sentence = pool.sentence(source)
        parallel = [one for one in pool.real.get(target, ()) if one != source and pool.sentence(one) == sentence]
        choices = [*parallel, *sorted(_real_speech(pool, target), key=times_used.__getitem__)]
        if real := next(filter(is_usable, choices), None):
            times_used[real] += 1
        group: Group = "seen" if source.speaker in speakers else "unseen"
        pairs.append(Pair(number, source, target, group, sentence, real, real in parallel))

    scored = {*times_used, *(pair.source for pair in pairs)}
    references = {}
    for speaker in sorted({name for pair in pairs for name in (pair.source.speaker, pair.target)}):
        recordings = pool.references.get(speaker, [])
        others = [one for one in recordings if one not in scored]
        references[speaker] = others if any(map(is_usable, others)) else [one for one in recordings if one in scored]
    warnings += _shortcomings(pool, references, scored)
    return Protocol(pairs, references, pool.hashes, warnings, prompts)


def _shortcomings(
    pool: RecordingPool, references: Mapping[str, Sequence[Recording]], scored: Collection[Recording]
) -> Iterator[str]:
    if lacking := [speaker for speaker, recordings in references.items() if not recordings]:
        yield f"There is no real speech of {name_few(lacking)} to compare with. Give their recordings with --data."
    if reused := [speaker for speaker, recordings in references.items() if recordings and recordings[0] in scored]:
        yield (
            f"Every recording of {name_few(reused)} is scored, so their centroids come from the same ones. "
            "Similarity and leakage are higher for it, most of all in the reference rows."
        )
    if renamed := pool.renamed_speakers():
        yield (
            f"The voice was trained on recordings of {name_few(renamed)}, under another name. "
            "They count as unseen unless their folder gets its old name back."
        )
    if long := [recording.name for recording in scored if clips.is_cut(recording)]:
        yield (
            f"Only the first {WINDOW_SECONDS} seconds of {name_few(long)} are scored, without a transcript. "
            "Cut long recordings into sentences."
        )


def _choose(
    pool: RecordingPool,
    speakers: Sequence[str],
    targets: Sequence[str],
    count: int,
    is_usable: Callable[[Recording], bool],
) -> list[Conversion]:
    def mixed(names: Collection[str]) -> list[str]:
        """Where not all can take part, the alphabet's first might share an accent or a sex."""
        return sorted(names, key=lambda name: derive_seed("speaker", name))

    conversions: list[Conversion] = []
    for seen in (True, False):
        sources = {name: pool.held_out[name] for name in mixed(pool.held_out) if (name in speakers) == seen}
        conversions += islice(spread_evenly(sources, mixed(targets), pool.sentence, is_usable), count)
    return conversions


def _real_speech(pool: RecordingPool, target: str) -> Sequence[Recording]:
    """No model touches these rows, so training recordings will do, as long as some are left for the centroid."""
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
    """Every conversion once, in an order whose every beginning is balanced.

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


def read_pairs(path: Path, recordings: Sequence[Recording], targets: Collection[str]) -> list[Conversion]:
    """A bare file name stands for that file of every speaker but the target."""
    names = RecordingNames(recordings)
    table = Table(path, _PAIR_ROLES, names.__contains__, needed=["target"])
    if not table.header:
        table.columns = {PATH: table.name_column or 0, "target": 0 if table.name_column else 1}
    rows = [(place, cells[PATH], nfc(" ".join(cells["target"].split()))) for place, cells in table.records()]
    spelt = {nfc(" ".join(name.split())): name for name in targets}
    for place, _, target in rows:
        if not target:
            raise TimbrelError(f"{place} names no target. {_EXAMPLE}")
        if target not in spelt:
            raise TimbrelError(f"{place}: the voice has no speaker '{target}'. {name_choices(target, targets)}")
    names.check_all_found([row[:2] for row in rows])
    conversions: list[Conversion] = []
    for _, name, target in rows:
        found = names.lookup(name)
        conversions += [(source, spelt[target]) for source in found if len(found) == 1 or source.speaker != target]
    if not conversions:
        raise TimbrelError(f"{path} names no pair. {_EXAMPLE}")
    table.tell()
    return list(dict.fromkeys(conversions))
