"""From recordings to a corpus: extract what the cache lacks, skip what cannot be used, split the rest."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from dataset.corpus import Corpus, Item
from dataset.extraction import MelExtractor, WaveExtractor, extract
from dataset.ledger import Ledger
from dataset.recordings import Recording
from dataset.splits import SPLITS, Split, SplitSettings, listed_splits, split_recordings, without_held_out_speakers
from dataset.store import FeatureStore, hash_file
from dataset.valid_sets import of_known_speakers, warn_if_trained_on
from util.audio import Audio
from util.audio_files import UnreadableAudioError, read_audio
from util.errors import TimbrelError, name_few
from util.extractor import ContentEncoder, Extractor
from util.log import log
from util.progress import with_progress
from util.spectrum import Spectrum

MIN_SECONDS = 0.2
MAX_ITEM_SECONDS = 20.0  # a longer recording counts as several items, which bounds a batch's memory


@dataclass(frozen=True)
class Resumed:
    """What a run that goes on must keep, whatever has been added to its data."""

    speakers: Collection[str]
    ledger: Ledger | None  # None where the user has asked for another split


def prepare_corpus(
    recordings: Sequence[Recording],
    dump_dir: Path,
    spectrum: Spectrum,
    content: ContentEncoder,
    prosody: Extractor,
    split: SplitSettings,
    find_sources: Callable[[Sequence[str]], Sequence[Recording]] = lambda speakers: (),
    valid_sets: Mapping[str, Sequence[Recording]] | None = None,
    resumed: Resumed | None = None,
) -> Corpus:
    """`find_sources` is asked for others' speech if the corpus turns out to have a single speaker."""
    extractors: dict[str, Extractor] = {
        "content": content,
        "prosody": prosody,
        "mel": MelExtractor(spectrum),
        "wave": WaveExtractor(spectrum.sample_rate),
    }
    store = FeatureStore(dump_dir, extractors)
    listed = listed_splits(recordings, split)
    recordings = without_held_out_speakers(recordings, split)
    if resumed is not None and (newcomers := {one.speaker for one in recordings}.difference(resumed.speakers)):
        log.warning(
            f"Leaving out {name_few(newcomers)}: a resumed run keeps its speakers. "
            "To add speakers, fine-tune under a new -e, with -p and load_only_params=true."
        )
        recordings = [recording for recording in recordings if recording.speaker not in newcomers]
    hashes = _fill_store(recordings, store, extractors, "Recordings", "--data")
    splits = split_recordings(hashes, listed, split)
    if resumed is not None and resumed.ledger is not None:
        splits = resumed.ledger.as_before(splits, hashes, split.lists)
    speakers = sorted({recording.speaker for recording, name in splits.items() if name == "train"})
    if not speakers:
        raise TimbrelError("The split lists leave no usable recording to train on. Change them.")
    for lost in sorted({recording.speaker for recording in recordings}.difference(speakers)):
        log.warning(f"Leaving out the speaker '{lost}', who has no usable recording to train on.")

    speaker_index = {name: index for index, name in enumerate(speakers)}
    items: dict[Split, list[Item]] = {name: [] for name in SPLITS}
    for recording, name in splits.items():
        if recording.speaker in speaker_index:
            items[name] += _items(recording, hashes[recording], speaker_index[recording.speaker], store, spectrum)
    outside = {}
    if len(speakers) == 1 and (sources := find_sources(speakers)):
        outside = _fill_store(sources, store, extractors, "Sources to convert in validation", "--sources")
    source_items = [_items(recording, audio_hash, 0, store, spectrum)[0] for recording, audio_hash in outside.items()]
    named: dict[str, list[Item]] = {}
    for set_name, given in (valid_sets or {}).items():
        known, setting = of_known_speakers(set_name, given, speakers), f"valid_sets.{set_name}"
        stored = _fill_store(known, store, extractors, setting, setting)
        named[set_name] = [
            item for one in stored for item in _items(one, stored[one], speaker_index[one.speaker], store, spectrum)
        ]
        warn_if_trained_on(set_name, named[set_name], items["train"])

    corpus = Corpus(tuple(speakers), items, store, spectrum, content.clock, content.dim, source_items, named)
    sizes = ", ".join(f"{name} {len(items[name])} ({corpus.minutes(name):.1f} min)" for name in items)
    log.info(f"Speakers: {len(speakers)}. Items: {sizes}.")
    return corpus


def _items(recording: Recording, audio_hash: str, speaker: int, store: FeatureStore, spectrum: Spectrum) -> list[Item]:
    frames = len(store.read(audio_hash, ["mel"])["mel"])
    parts = math.ceil(frames * spectrum.clock.period / MAX_ITEM_SECONDS)
    bounds = pairwise(frames * part // parts for part in range(parts + 1))
    return [Item(recording, audio_hash, speaker, start, end - start) for start, end in bounds]


def _fill_store(
    recordings: Sequence[Recording], store: FeatureStore, extractors: Mapping[str, Extractor], kind: str, flag: str
) -> dict[Recording, str]:
    """The audio hash of each usable recording, once all its features are stored."""
    hashes = {}
    extracted = 0
    for recording in with_progress(recordings, "Preparing recordings"):
        try:
            audio_hash = hash_recording(recording.path)
            if missing := store.missing(audio_hash):
                audio = read_speech(recording.path)
                store.write(audio_hash, extract(audio, {name: extractors[name] for name in missing}))
                extracted += 1
        except UnreadableAudioError as error:
            log.warning(f"{error} Skipping it.")
        else:
            hashes[recording] = audio_hash
    if not hashes:
        raise TimbrelError(
            f"No usable audio: all {len(recordings)} files were skipped, for the reasons above. "
            f"Mend them, or give {flag} another folder."
        )
    log.info(
        f"{kind}: {extracted} newly prepared, {len(hashes) - extracted} already cached, "
        f"{len(recordings) - len(hashes)} skipped. Features are in {store.root}."
    )
    return hashes


def read_speech(path: Path) -> Audio:
    """Like `read_audio`, but it also refuses what is too short or silent."""
    audio = read_audio(path)
    if audio.seconds < MIN_SECONDS:
        raise UnreadableAudioError(path, f"it is shorter than {MIN_SECONDS} seconds")
    if audio.level() == 0:
        raise UnreadableAudioError(path, "it is silent")
    return audio


def hash_recording(path: Path) -> str:
    try:
        return hash_file(path)
    except OSError as error:
        raise UnreadableAudioError(path, error.strerror or str(error)) from error
