"""Building a training corpus from an EasyVC dump."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from dataset.corpus import Corpus, Item
from dataset.recordings import Recording
from dataset.split_record import in_order
from dataset.splits import SPLITS, Split
from model.content.easyvc import dumped_clock
from model.settings import ModelSettings
from model.speaker.easyvc import EasyVCSpeakerSettings
from timbrel.easyvc.dump import BadDumpError, Dump, content_period, read_vector
from timbrel.easyvc.features import SLACK_SECONDS, DumpStore, Entry, Gatherer, UnusableError, digest
from timbrel.easyvc.metadata import is_too_long, stated_seconds
from util.audio.decoding import UnreadableAudioError
from util.errors import TimbrelError, name_few
from util.log import log, with_progress

_MAX_ITEM_SECONDS = 20.0  # a longer recording counts as several items, which bounds a batch's memory
_MOST_WARNINGS = 10


@dataclass(frozen=True)
class DumpCorpus(Corpus):
    speaker_vectors: tuple[tuple[float, ...], ...] = ()  # the mean of each speaker's dumped embeddings


@dataclass(frozen=True)
class _Found:
    entry: Entry
    content: tuple[int, ...]  # the shape of its content frames
    seconds: float


def prepare_dumped(
    recordings: Sequence[Recording],
    dumps: Mapping[Split, Dump],
    gatherer: Gatherer,
    settings: ModelSettings,
    kept_speakers: Sequence[str] | None = None,
) -> DumpCorpus:
    """Build the corpus of all usable `recordings`. A resumed run passes its speakers as `kept_speakers`."""
    if kept_speakers is not None:
        recordings = _of_speakers(recordings, kept_speakers, "a resumed run keeps its speakers")
    skipped: list[str] = []
    found, period, width = _consistent(_gather(recordings, dumps, gatherer, settings, skipped), skipped)
    for number, reason in enumerate(skipped):
        log.warning(f"Skipping an item. {reason}", extra={"file_only": number >= _MOST_WARNINGS})
    entries = {_key(one.entry.recording): one.entry for one in found}
    usable = [entry.recording for entry in entries.values()]
    if not (speakers := {one.speaker for one in usable if one.split == "train"}):
        raise TimbrelError(f"No training item can be used. {skipped[0] if skipped else 'All are too long.'}")

    vectors = {}
    if isinstance(settings.speaker, EasyVCSpeakerSettings):
        vectors = _mean_vectors(usable, dumps, settings.speaker)
        if lacking := speakers - vectors.keys():
            raise TimbrelError(
                f"{dumps['train'].folder / settings.speaker.name} has no usable embedding for {name_few(lacking)}. "
                "Dump them, or have the speakers learnt: add speaker.type=table"
            )
        speakers = set(vectors)  # an embedding can stand for a speaker whom only validation has
    index = {name: number for number, name in enumerate(in_order(speakers, kept_speakers or ()))}
    items: dict[Split, list[Item]] = {split: [] for split in SPLITS}
    for recording in _of_speakers(usable, speakers, "the model has no embedding for them"):
        key = _key(recording)
        frames, audio_hash = entries[key].frames, entries[key].audio_hash
        whole = None if audio_hash is None else (recording, audio_hash)  # so that evaluation knows what was trained on
        parts = math.ceil(frames * settings.spectrum.clock.period / _MAX_ITEM_SECONDS)
        items[recording.split or "train"] += [
            Item(recording, key, index[recording.speaker], start, end - start, whole)
            for start, end in pairwise(frames * part // parts for part in range(parts + 1))
        ]

    corpus = DumpCorpus(
        speakers=tuple(index),
        items=items,
        store=DumpStore(gatherer.cache, entries, settings.spectrum.sample_rate),
        spectrum=settings.spectrum,
        content_clock=dumped_clock(period),
        content_dim=width,
        sources=[],
        speaker_vectors=tuple(vectors[name] for name in index if vectors),
    )
    log.info(f"Features: {', '.join(f'{source} ({count})' for source, count in sorted(gatherer.sources.items()))}.")
    sizes = ", ".join(f"{split} {len(items[split])} ({corpus.minutes(split):.1f} min)" for split in dumps)
    log.info(f"Speakers: {len(index)}. Items: {sizes}, skipped {len(skipped)}.")
    return corpus


def _key(recording: Recording) -> str:
    """Return a recording's key in the store. It is no hash of the audio, which may be missing."""
    return digest((recording.split, recording.speaker, recording.id or recording.name))


def _of_speakers(recordings: Sequence[Recording], speakers: Collection[str], why: str) -> list[Recording]:
    if others := {one.speaker for one in recordings}.difference(speakers):
        log.warning(f"Leaving out {name_few(others)}: {why}.")
    return [one for one in recordings if one.speaker not in others]


def _gather(
    recordings: Sequence[Recording],
    dumps: Mapping[Split, Dump],
    gatherer: Gatherer,
    settings: ModelSettings,
    skipped: list[str],
) -> list[_Found]:
    """Gather the features of each recording that is not too long, and add each failure to `skipped`."""
    found = []
    for recording in with_progress(recordings, "Checking the dump"):
        dump = dumps[recording.split or "train"]
        try:
            entry = gatherer.gather(recording, dump)
            seconds = entry.frames * settings.spectrum.clock.period
            if not is_too_long(stated_seconds(recording) or seconds, dump.settings):
                found.append(_Found(entry, gatherer.content_shape(entry), seconds))
        except (UnusableError, BadDumpError, UnreadableAudioError) as error:
            skipped.append(str(error))
    return found


def _consistent(found: Sequence[_Found], skipped: list[str]) -> tuple[list[_Found], float, int]:
    """Keep the items whose content has the commonest frame period and width, and return those two as well."""
    kinds = Counter((content_period(one.content[0], one.seconds), one.content[1]) for one in found)
    period, width = max(kinds, key=kinds.__getitem__, default=(0.0, 0))
    kept = []
    for one in found:
        if one.content[1] == width and abs(one.content[0] * period - one.seconds) <= SLACK_SECONDS:
            kept.append(one)
        else:
            skipped.append(
                f"The content of {one.entry.recording.id} is {one.content}, but its {one.seconds:.2f} seconds of "
                f"mel spectrogram need about {(round(one.seconds / period), width)}. Dump it again."
            )
    return kept, period, width


def _mean_vectors(
    recordings: Sequence[Recording], dumps: Mapping[Split, Dump], speaker: EasyVCSpeakerSettings
) -> dict[str, tuple[float, ...]]:
    """Average each speaker's dumped embeddings, over their training items if they have any."""
    trained = {one.speaker for one in recordings if one.split == "train"}
    vectors, faults = defaultdict(list), []
    for one in recordings:
        is_counted = one.split == "train" or one.speaker not in trained
        if is_counted and (path := dumps[one.split or "train"].find(speaker.name, one)):
            try:
                vector = read_vector(path, speaker.dim)
            except BadDumpError as error:
                faults.append(error)
            else:
                vectors[one.speaker].append(vector)
    if faults:
        log.warning(f"Leaving out {len(faults)} speaker embeddings. {faults[0]}")
    return {name: tuple(np.mean(own, axis=0).tolist()) for name, own in vectors.items()}
