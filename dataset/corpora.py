"""The `data` and `sources` settings: one corpus or several with their weights, and speech to convert from."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import permutations, zip_longest
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, PositiveFloat, Tag

from dataset.layouts import find_recordings, list_corpus
from dataset.recordings import DEMO_CORPUS, Listing, Recording, name_with_span, printable, split_in
from util.config.settings import Place, Settings
from util.errors import Problem, TimbrelError, name_few
from util.log import log
from util.seeds import derive_seed


class CorpusSettings(Settings):
    path: Place
    weight: PositiveFloat | None = None  # its share of the items drawn, relative to the others'


def _check_weights(corpora: tuple[CorpusSettings, ...]) -> tuple[CorpusSettings, ...]:
    if len({corpus.weight is None for corpus in corpora}) > 1:
        raise ValueError("give every corpus a weight, or none.")
    return corpora


_Listed = Annotated[CorpusSettings, BeforeValidator(lambda one: {"path": one} if isinstance(one, str) else one)]
_Several = Annotated[tuple[_Listed, ...], Field(min_length=1), AfterValidator(_check_weights)]
Data = Annotated[
    Annotated[Place, Tag("one")] | Annotated[_Several, Tag("several")],
    Discriminator(lambda given: "several" if isinstance(given, list | tuple) else "one"),
]
SingleSpeaker = bool | Literal["auto"]  # "auto" is true where nothing but folders' names tells speakers apart
# The setting itself, or as a checkpoint holds it.
AnyData = str | Sequence[CorpusSettings] | Sequence[Mapping[str, Any]] | None


def folders_of(data: AnyData) -> list[Path]:
    if data is None or isinstance(data, str):
        return [Path(data or DEMO_CORPUS)]
    return [Path(one.path if isinstance(one, CorpusSettings) else one["path"]) for one in data]


def weights_of(data: Data | None) -> list[float] | None:
    """Return the weight of each corpus, or None if the recordings are simply pooled."""
    weights = [one.weight for one in data if one.weight] if isinstance(data, tuple) else []
    return weights or None


def list_corpora(places: Sequence[Path], single: SingleSpeaker = False) -> Listing:
    """List the recordings of several corpora together. Speakers of the same name are one speaker."""
    for inner, outer in permutations(places, 2):
        if Path(os.path.realpath(inner)).is_relative_to(os.path.realpath(outer)):
            raise TimbrelError(f"Bad setting data: {outer} already includes {inner}. List each recording once.")
    found, left_out = [], []
    for index, listing in enumerate(list_corpus(place, bool(single)) for place in places):
        found += [replace(one, corpus=index) for one in listing.recordings]
        is_held_out = len(places) > 1 and split_in(places[index].name)[0] in ("valid", "test")
        if is_held_out and not any(one.split for one in listing.recordings):
            log.warning(f"In a list, {places[index]} is trained on too. To keep the splits, give their common folder.")
        left_out += [(replace(one, corpus=index), reason) for one, reason in listing.left_out]
    if single is True or (single and all(one.is_speaker_guessed for one in found) and list(places) != [DEMO_CORPUS]):
        found = _as_one_speaker(found, places[0], single)
    homes = Counter(speaker for speaker, _ in {(one.speaker, one.corpus) for one in found})
    if (shared := [speaker for speaker, count in homes.items() if count > 1]) and not (single and len(homes) == 1):
        log.warning(f"Several corpora have {name_few(shared)}, each taken as one person. If not so, rename a folder.")
    names = Counter(name for name, _ in {(one.name, one.corpus) for one in found})
    return Listing(
        [
            replace(one, name=name_with_span(printable(one.path.as_posix()), one.span)) if names[one.name] > 1 else one
            for one in found
        ],
        left_out,
    )


def _as_one_speaker(recordings: list[Recording], place: Path, single: SingleSpeaker) -> list[Recording]:
    if len(speakers := {one.speaker for one in recordings}) == 1:
        return recordings
    name = printable((place if place.is_dir() else place.parent).resolve().name)
    notice = f"Taking {name_few(speakers)} as one speaker, '{name}'."
    if single is True:
        log.info(notice)
    else:
        remedy = "If they are several people, add single_speaker=false, or give one person's folder."
        log.warning(Problem(notice, remedy, key="single_speaker"))
    return [replace(one, speaker=name) for one in recordings]


def find_sources(place: str | None, own_speakers: Collection[str]) -> list[Recording]:
    """List the recordings at `place`, or else those of the demo corpus that are not by `own_speakers`.

    They come in a fixed order in which the speakers take turns.
    """
    if place is None:
        recordings = [one for one in find_recordings(DEMO_CORPUS) if one.speaker not in own_speakers]
    else:
        recordings = find_recordings(Path(place))
    # A flat folder's speaker is named after it, so a name such as "wavs" matches a trained speaker only by chance.
    if recordings and "/" not in recordings[0].name and recordings[0].speaker in own_speakers:
        recordings = [replace(one, speaker=f"{one.speaker} (source)") for one in recordings]
    by_speaker = defaultdict(list)
    for recording in sorted(recordings, key=lambda recording: derive_seed("source", recording.name)):
        by_speaker[recording.speaker].append(recording)
    return [recording for turn in zip_longest(*by_speaker.values()) for recording in turn if recording]
