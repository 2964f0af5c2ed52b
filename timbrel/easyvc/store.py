"""An EasyVC dump behind the face of the feature store."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dataset.cache.store import FeatureStore
from dataset.extractors import WaveExtractor
from dataset.recordings import Recording
from timbrel.easyvc.dump import Dump, flat_prosody, read_content
from util.audio.core import SPEECH_LEVEL
from util.audio.decoding import UnreadableAudioError
from util.audio.features import with_frame_count
from util.audio.reader import read_audio


@dataclass(frozen=True)
class Entry:
    """Where one recording's features are."""

    recording: Recording
    dump: Dump
    frames: int
    dumped: dict[str, str]  # files, by feature
    computed: tuple[str, ...]  # the features that are in Timbrel's cache
    cache_key: str
    audio_hash: str | None  # None where the audio is not there


class DumpStore(FeatureStore):
    """Reads the dump in place, and Timbrel's cache for what the dump lacks."""

    def __init__(self, cache: FeatureStore, entries: Mapping[str, Entry], sample_rate: int) -> None:
        self.root = cache.root
        self._cache, self._entries, self._sample_rate = cache, dict(entries), sample_rate

    @property
    def names(self) -> Collection[str]:
        return ("content", "prosody", "mel", "wave")

    def read(self, audio_hash: str, names: Iterable[str]) -> dict[str, np.ndarray]:
        """A model that needs no audio may have none, and then gets no "wave" for its previews."""
        entry = self._entries[audio_hash]
        features = {name: self._read(entry, name) for name in names}
        return {name: values for name, values in features.items() if values is not None}

    def _read(self, entry: Entry, name: str) -> np.ndarray | None:
        if name in entry.computed:
            values = self._cache.read(entry.cache_key, [name])[name]
        elif name in entry.dumped:
            reader = {"content": read_content, "mel": entry.dump.read_mel, "prosody": entry.dump.read_prosody}[name]
            values = reader(Path(entry.dumped[name]))
        else:
            return flat_prosody(entry.frames) if name == "prosody" else self._decode(entry.recording)
        return with_frame_count(values, entry.frames) if name == "prosody" else values

    def _decode(self, recording: Recording) -> np.ndarray | None:
        try:
            audio = read_audio(recording.path, recording.span)
        except UnreadableAudioError:
            return None
        return WaveExtractor(self._sample_rate)(audio.at_level(SPEECH_LEVEL))
