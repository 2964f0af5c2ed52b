"""Analysing the reference recordings of a target, without their pauses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dataset.extractors import MelExtractor, extract
from model.speaker.base import SpeakerEncoder
from timbrel.conversion.analysis.features import FeatureExtractor, FrameFeatures
from timbrel.conversion.analysis.recording import AnalysedChunk, SourceAnalysis
from timbrel.conversion.analysis.sources import AudioLike
from util.audio.core import Audio
from util.audio.decoding import UnreadableAudioError
from util.audio.features import with_frame_count
from util.audio.pitch import PitchRange
from util.audio.vad import widened
from util.errors import TimbrelError
from util.log import log, with_progress

_MOST_SECONDS = 600  # it bounds the memory
_FEW_SECONDS = 3
_MARGIN_SECONDS = 0.1  # kept beside the voice, for weak consonants
_DOING = "Encoding the reference"


@dataclass(frozen=True, eq=False)
class Speech:
    """A chunk of a reference. `kept` (T,) marks its frames that are no pause."""

    analysis: SourceAnalysis
    chunk: AnalysedChunk
    kept: np.ndarray

    @property
    def audio(self) -> Audio:
        samples = self.chunk.audio.samples
        return Audio(
            samples[self.kept[np.arange(len(samples)) * len(self.kept) // len(samples)]], self.chunk.audio.rate
        )


class References:
    """The speech in some references. An unreadable one is skipped with a warning, as long as some speech is left."""

    def __init__(self, given: Sequence[AudioLike], extractor: FeatureExtractor) -> None:
        self._spectrum, self.speech = extractor.spectrum, list[Speech]()
        self._period, seconds, held = extractor.spectrum.clock.period, 0.0, 0.0
        for speech in self._speech_in(given, extractor):
            self.speech.append(speech)
            seconds += speech.kept.sum() * self._period
            if (held := held + speech.chunk.audio.seconds) >= _MOST_SECONDS:
                log.info(f"Using the first {_MOST_SECONDS // 60} minutes of the references.")
                break
        if not self.speech:
            raise TimbrelError("The references hold no speech. Give a recording of the target alone, speaking.")
        if seconds < _FEW_SECONDS:
            log.warning(
                f"The references hold only {seconds:.1f} seconds of speech. Give 20 or more for good similarity."
            )

    @cached_property
    def pitch_range(self) -> PitchRange | None:
        return PitchRange.measure(one.chunk.voiced_hz for one in self.speech)

    def vector(self, encoder: SpeakerEncoder) -> np.ndarray:
        """Average the chunks' speaker embeddings (dim,), weighted by their lengths."""
        weights = [one.kept.sum() for one in self.speech]
        return np.average([encoder(one.audio) for one in self.speech], axis=0, weights=weights)

    @cached_property
    def features(self) -> list[FrameFeatures]:
        """The features of each chunk, at its own F0. Their `voice` marks the frames that are no pause."""
        all_bounds = with_progress(self.speech, _DOING, unit="chunk")
        return [
            FrameFeatures(*one.analysis.content_of(one.chunk), one.chunk.prosody, one.kept, 0) for one in all_bounds
        ]

    def mels(self) -> list[np.ndarray]:
        """Compute each chunk's log-mel (T, n_mels)."""
        analysis = {"mel": MelExtractor(self._spectrum)}
        return [with_frame_count(extract(one.chunk.audio, analysis)["mel"], len(one.kept)) for one in self.speech]

    def content_frames(self) -> np.ndarray:
        """Gather the content frames (N, D) of all chunks, without the pauses."""
        frames = []
        for one in self.features:
            places = self._spectrum.clock.positions(one.clock.times(0, len(one.content))).round().astype(int)
            frames.append(one.content[one.voice[places.clip(0, len(one.voice) - 1)]])
        return np.concatenate(frames)

    def _speech_in(self, given: Sequence[AudioLike], extractor: FeatureExtractor) -> Iterator[Speech]:
        for one in given:
            try:
                analysis = SourceAnalysis(extractor.open(one), extractor, overlapping=False)
                for chunk in analysis.chunks(_DOING):
                    if chunk.voice.any():
                        yield Speech(analysis, chunk, widened(chunk.voice, _MARGIN_SECONDS, self._period))
            except UnreadableAudioError as error:
                if len(given) == 1:
                    raise
                log.warning(f"{error} Leaving it out of the references.")
