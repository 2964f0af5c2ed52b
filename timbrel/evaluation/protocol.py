"""What an evaluation converts, and what it holds the results against."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Literal

from dataset.layouts import find_recordings
from dataset.recordings import Recording
from dataset.sources import find_sources
from model.settings import ModelSettings
from timbrel.evaluation import clips
from timbrel.evaluation.candidate import Candidate
from timbrel.evaluation.folder import SOURCE
from timbrel.evaluation.judges.whisper import WINDOW_SECONDS
from timbrel.evaluation.material import Material
from timbrel.evaluation.pairs import Conversion, read_pairs, spread_evenly
from util.errors import TimbrelError, name_few
from util.log import log
from util.seeds import derive_seed

Group = Literal["seen", "unseen"]  # whether the voice was trained on the source's speaker
GROUPS: tuple[Group, ...] = ("seen", "unseen")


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
        heard = (one for recordings in (*self.references.values(), *self.prompts.values()) for one in recordings)
        return derive_seed(*pairs, *map(known_by, heard))


def draw_up(voice: Candidate, selection: Selection) -> Protocol:
    material = Material(voice, selection.data, selection.test_list, selection.sources is not None)
    speakers, is_usable, warnings = voice.statistics.speakers, cache(clips.is_usable), []
    # A speaker that a fine-tuned voice has inherited is a target only where there is real speech to compare with.
    targets = [name for name in speakers if name not in voice.statistics.inherited or material.references.get(name)]
    prompts = material.add_targets(find_recordings(Path(selection.targets))) if selection.targets else {}
    targets = list(prompts) or targets
    outside = material.add_sources(find_sources(selection.sources, speakers)) if selection.sources else []
    if selection.pairs is not None:
        conversions = read_pairs(Path(selection.pairs), [*material.given, *outside], prompts or speakers)
        for source, _ in conversions:
            clips.read_clip(source)  # what was asked for by name is not silently skipped
    elif (
        not (conversions := _choose(material, speakers, targets, selection.count, is_usable)) and not selection.sources
    ):
        place = voice.config.get("sources")
        origin = place or "the demo corpus, which is synthetic speech"
        if len(targets) > 1:
            warnings.append(f"The data has no test recording, so the sources are from {origin}.")
        else:
            log.info(f"The voice has one speaker, so the sources are from {origin}. --sources names others.")
        material.add_sources(find_sources(place, targets))
        conversions = _choose(material, speakers, targets, selection.count, is_usable)
    if not conversions:
        raise TimbrelError(
            "There is no held-out recording of anyone but the target to convert. "
            "Give --sources a folder of others' speech, or train with split.test above 0."
        )

    pairs, times_heard = [], Counter[Recording]()
    for number, (source, target) in enumerate(conversions, 1):
        sentence = material.sentence(source)
        parallel = [
            one for one in material.real.get(target, ()) if one != source and material.sentence(one) == sentence
        ]
        choices = [*parallel, *sorted(_real_speech(material, target), key=times_heard.__getitem__)]
        if real := next(filter(is_usable, choices), None):
            times_heard[real] += 1
        group: Group = "seen" if source.speaker in speakers else "unseen"
        pairs.append(Pair(number, source, target, group, sentence, real, real in parallel))

    scored = {*times_heard, *(pair.source for pair in pairs)}
    references = {}
    for speaker in sorted({name for pair in pairs for name in (pair.source.speaker, pair.target)}):
        recordings = material.references.get(speaker, [])
        others = [one for one in recordings if one not in scored]
        references[speaker] = others if any(map(is_usable, others)) else [one for one in recordings if one in scored]
    warnings += _shortcomings(material, references, scored)
    return Protocol(pairs, references, material.hashes, warnings, prompts)


def _shortcomings(
    material: Material, references: Mapping[str, Sequence[Recording]], scored: Collection[Recording]
) -> Iterator[str]:
    if unheard := [speaker for speaker, recordings in references.items() if not recordings]:
        yield f"There is no real speech of {name_few(unheard)} to compare with. Give their recordings with --data."
    if reused := [speaker for speaker, recordings in references.items() if recordings and recordings[0] in scored]:
        yield (
            f"Every recording of {name_few(reused)} is scored, so their centroids come from the same ones. "
            "Similarity and leakage are higher for it, most of all in the reference rows."
        )
    if renamed := material.known_strangers():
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
    material: Material,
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
        sources = {name: material.held_out[name] for name in mixed(material.held_out) if (name in speakers) == seen}
        conversions += islice(spread_evenly(sources, mixed(targets), material.sentence, is_usable), count)
    return conversions


def _real_speech(material: Material, target: str) -> Sequence[Recording]:
    """No model touches these rows, so training recordings will do, as long as some are left for the centroid."""
    references = material.references.get(target, [])
    choices = material.real.get(target) or material.validated.get(target) or references
    leaves_none = set(references) <= set(choices)
    return choices[len(choices) // 2 :] if leaves_none else choices
