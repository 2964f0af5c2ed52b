"""A recording's features, read from the dump where it has them, and else computed into Timbrel's cache."""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from dataset.cache.folders import keep_while
from dataset.cache.hashing import hash_file, hash_of_part
from dataset.cache.store import FeatureStore
from dataset.extractors import MelExtractor, WaveExtractor
from dataset.recordings import Recording
from model.content.easyvc import EasyVCContentSettings
from model.settings import ModelSettings
from timbrel.easyvc.dump import FRAME_SECONDS, SPECTRA, Dump, flat_prosody, read_content
from timbrel.easyvc.settings import EasyVCSettings
from util.audio.core import SPEECH_LEVEL
from util.audio.decoding import UnreadableAudioError
from util.audio.features import Extractor, with_frame_count
from util.audio.reader import read_audio
from util.errors import TimbrelError

# Extractors differ by a few frames at the ends. Beyond this, the files were made from different audio.
SLACK_SECONDS = 0.15


class UnusableError(TimbrelError):
    """One recording's features are missing, or do not belong together."""


@dataclass(frozen=True)
class Entry:
    """Says where each feature of one recording is stored."""

    recording: Recording
    dump: Dump
    frames: int
    dumped: dict[str, Path]  # files, by feature
    computed: tuple[str, ...]  # the features that are in Timbrel's cache
    cache_key: str
    audio_hash: str | None  # None where the audio is not there


def dump_folders(settings: ModelSettings, easyvc: EasyVCSettings) -> dict[str, str]:
    """Return the name of the dump's folder for each feature that this model can read from a dump."""
    folders, spectrum = {}, settings.spectrum
    if isinstance(settings.content, EasyVCContentSettings):
        folders["content"] = settings.content.name
    if settings.trainer_class.output == "mel" and spectrum == SPECTRA.get(spectrum.convention):
        folders["mel"] = spectrum.convention
    has_inputs = easyvc.prosody != "ppgvc_f0" or "energy" not in settings.prosody_inputs
    if easyvc.prosody and has_inputs and spectrum.clock.period == FRAME_SECONDS:
        folders["prosody"] = easyvc.prosody
    return {name: folder for name, folder in folders.items() if folder != "vits_spec"}


class Gatherer:
    """Finds each recording's `wanted` features in a dump, and computes those that are missing."""

    def __init__(
        self,
        settings: ModelSettings,
        easyvc: EasyVCSettings,
        dump_dir: str,
        wanted: Collection[str],
        device: torch.device,
    ) -> None:
        spectrum, content = settings.spectrum, settings.content
        self._folders, self._wanted, self._period = dump_folders(settings, easyvc), wanted, spectrum.clock.period
        self._extractors: dict[str, Extractor] = {
            "mel": MelExtractor(spectrum),
            "prosody": settings.prosody.build(spectrum),
            "wave": WaveExtractor(spectrum.sample_rate),
        }
        if not isinstance(content, EasyVCContentSettings) or content.is_computable:
            self._extractors["content"] = content.build(device)
        # What a dump could hold is computed as EasyVC would, at the recording's own level, so that the two can mix.
        self._levelled = {"prosody", "wave", *(["mel"] if settings.trainer_class.output == "wave" else [])}
        self.cache = FeatureStore(Path(dump_dir), self._extractors)
        keep_while(self.cache, self.cache.root)
        self.sources: Counter[str] = Counter()  # recordings, by where a feature came from
        self._hash_file = lru_cache(1)(hash_file)  # rows of one long file follow each other

    def gather(self, recording: Recording, dump: Dump) -> Entry:
        """Locate or compute one recording's features, or raise UnusableError, BadDumpError or UnreadableAudioError."""
        found = {name: dump.find(folder, recording) for name, folder in self._folders.items() if name in self._wanted}
        dumped = {name: path for name, path in found.items() if path is not None}
        computed = tuple(name for name in self._wanted if name not in dumped)
        if "content" in computed and "content" not in self._extractors:
            raise UnusableError(f"{dump.folder / self._folders['content']} has nothing for {recording.id}.")
        audio_hash = self._hash(recording, computed)
        key = self._compute(recording, audio_hash, computed) if computed else ""
        frames = len(dump.read_mel(dumped["mel"]) if "mel" in dumped else self._cached(key, "mel"))
        if "prosody" in self._wanted:
            prosody = dump.read_prosody(dumped["prosody"]) if "prosody" in dumped else self._cached(key, "prosody")
            if abs(len(prosody) - frames) * self._period > SLACK_SECONDS:
                cause = f"{recording.id} has {frames} mel frames, but {len(prosody)} of prosody."
                raise UnusableError(cause, "Dump it again.")
        self.sources.update(f"{path.parents[1].name} from the dump" for path in dumped.values())
        self.sources.update(f"{'pitch' if name == 'prosody' else name} from audio" for name in computed)
        return Entry(recording, dump, frames, dumped, computed, key, audio_hash)

    def content_shape(self, entry: Entry) -> tuple[int, ...]:
        path = entry.dumped.get("content")
        return (read_content(path) if path else self._cached(entry.cache_key, "content")).shape

    def _cached(self, key: str, name: str) -> np.ndarray:
        return self.cache.read(key, [name])[name]

    def _hash(self, recording: Recording, to_compute: Collection[str]) -> str | None:
        """Return the audio's hash, or None if the audio is missing and nothing has to be computed from it."""
        try:
            whole = self._hash_file(recording.path)
        except UnreadableAudioError as error:
            if to_compute:
                reason = f"{error.reason}, and the dump has no {' or '.join(to_compute)} in its place"
                raise UnreadableAudioError(recording.path, reason) from error
            return None
        return whole if recording.span is None else hash_of_part(whole, recording.span)

    def _compute(self, recording: Recording, audio_hash: str | None, names: Collection[str]) -> str:
        """Compute those of the features `names` that the cache lacks, and return their cache key."""
        key = digest(("easyvc", audio_hash, sorted(self._levelled)))
        if missing := [name for name in self.cache.missing(key) if name in names]:
            audio = read_audio(recording.path, recording.span)
            if audio.level() == 0:
                raise UnreadableAudioError(recording.path, "it is silent")
            levelled = audio.at_level(SPEECH_LEVEL)
            self.cache.write(
                key, {name: self._extractors[name](levelled if name in self._levelled else audio) for name in missing}
            )
        return key


class DumpStore(FeatureStore):
    """A feature store that reads the dump in place, and Timbrel's cache for what the dump lacks."""

    def __init__(self, cache: FeatureStore, entries: Mapping[str, Entry], sample_rate: int) -> None:
        self.root = cache.root
        self._cache, self._entries, self._sample_rate = cache, dict(entries), sample_rate

    @property
    def names(self) -> Collection[str]:
        return ("content", "prosody", "mel", "wave")

    def read(self, audio_hash: str, names: Iterable[str]) -> dict[str, np.ndarray]:
        """Read an item's features. "wave" is left out if the audio is missing, which only previews notice."""
        entry = self._entries[audio_hash]
        features = {name: self._read(entry, name) for name in names}
        return {name: values for name, values in features.items() if values is not None}

    def _read(self, entry: Entry, name: str) -> np.ndarray | None:
        if name in entry.computed:
            values = self._cache.read(entry.cache_key, [name])[name]
        elif name in entry.dumped:
            reader = {"content": read_content, "mel": entry.dump.read_mel, "prosody": entry.dump.read_prosody}[name]
            values = reader(entry.dumped[name])
        else:
            return flat_prosody(entry.frames) if name == "prosody" else self._decode(entry.recording)
        return with_frame_count(values, entry.frames) if name == "prosody" else values

    def _decode(self, recording: Recording) -> np.ndarray | None:
        try:
            audio = read_audio(recording.path, recording.span)
        except UnreadableAudioError:
            return None
        return WaveExtractor(self._sample_rate)(audio.at_level(SPEECH_LEVEL))


def digest(identity: object) -> str:
    return hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
