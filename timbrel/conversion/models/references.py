"""Analysing the reference recordings of a target, without their pauses."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch

from dataset.extractors import MelExtractor, extract
from dataset.recordings import name_with_span
from model.speaker.base import SpeakerEncoder
from timbrel.conversion.analysis.features import FeatureExtractor, FrameFeatures
from timbrel.conversion.analysis.recording import AnalysedChunk, SourceAnalysis
from timbrel.conversion.analysis.sources import AudioLike
from timbrel.conversion.speakers.diarizer import Diarizer
from timbrel.conversion.speakers.others import Speech, find_others, pieces_of, without
from util.audio.core import Audio
from util.audio.decoding import UnreadableAudioError
from util.audio.features import PITCH, VOICED, with_frame_count
from util.audio.pitch import PitchRange
from util.audio.vad import widened
from util.errors import Problem, TimbrelError, name_few
from util.log import log, with_progress

_MOST_SECONDS = 600  # it bounds the memory
_MARGIN_SECONDS = 0.1  # kept beside the voice, for weak consonants
_DOING = "Encoding the reference"


class References:
    """The speech in some references. An unreadable one is skipped with a warning, as long as some speech is left."""

    def __init__(self, given: Sequence[AudioLike], extractor: FeatureExtractor) -> None:
        self._starts = list[tuple[str, float]]()  # the file of each chunk, and its seconds there
        self._spectrum, self._chunks, self.seconds = extractor.spectrum, list[AnalysedChunk](), 0.0
        for name, chunk in _chunks_with_voice(given, extractor):
            self._starts.append((name, chunk.bounds.start * self._spectrum.clock.period))
            self._chunks.append(chunk)
            self.seconds += chunk.audio.seconds
            if self.seconds >= _MOST_SECONDS:
                log.info(f"Using the first {_MOST_SECONDS // 60} minutes of the references.")
                break
        if not self._chunks:
            raise TimbrelError(
                "The recordings of the target hold no speech, only silence, noise or music.",
                "Give a recording of the target alone, speaking.",
            )

    @property
    def speech_seconds(self) -> float:
        return float(sum(self._speech(one).sum() for one in self._chunks) * self._spectrum.clock.period)

    def skip_other_speakers(self, how_to_keep_all: str) -> None:
        """Take whatever another person says than the one who speaks most for a pause."""
        if not (diarizer := Diarizer("ge2e", torch.device("cpu"))).is_available:
            return
        speech = [
            Speech(name, start, pieces_of(one.audio, diarizer.embedding), partial(getattr, one, "audio"))
            for (name, start), one in zip(self._starts, self._chunks, strict=True)
        ]
        chunks, starts, skipped, period = [], [], [], self._spectrum.clock.period
        for chunk, one, spans in zip(self._chunks, speech, find_others(speech, how_to_keep_all), strict=True):
            own = np.zeros(len(chunk.voice), bool)
            for start, end in without(spans, len(own) * period):
                own[round(start / period) : round(end / period)] = True
            skipped += [
                name_with_span(one.name, (one.start + a, one.start + min(b, chunk.audio.seconds))) for a, b in spans
            ]
            if (voice := chunk.voice & ~widened(~own, _MARGIN_SECONDS, period)).any():
                chunks.append(replace(chunk, voice=voice))
                starts.append((one.name, one.start))
        if skipped and chunks:
            self._chunks, self._starts = chunks, starts
            cause = f"Skipped {len(skipped)} turn(s) that sound like another person: {name_few(skipped)}."
            log.warning(Problem(cause, how_to_keep_all, "other_speakers"))

    def warn_if_short(self) -> None:
        if self.speech_seconds < 3:
            log.warning(
                f"The references hold only {self.speech_seconds:.1f} seconds of speech. Give 20 or more for good "
                "similarity."
            )

    def speech(self) -> Iterator[Audio]:
        """Yield each chunk's audio, without its pauses."""
        for chunk in self._chunks:
            samples, speech = chunk.audio.samples, self._speech(chunk)
            yield Audio(samples[speech[np.arange(len(samples)) * len(speech) // len(samples)]], chunk.audio.rate)

    @property
    def pitch_range(self) -> PitchRange | None:
        return PitchRange.measure(one.prosody[one.voice & (one.prosody[:, VOICED] > 0), PITCH] for one in self._chunks)

    def vector(self, encoder: SpeakerEncoder) -> np.ndarray:
        """Average the speaker embeddings (dim,) of the chunks' speech, weighted by its length."""
        embeddings, weights = zip(*((encoder(audio), audio.seconds) for audio in self.speech()), strict=True)
        return np.average(embeddings, axis=0, weights=weights)

    @cached_property
    def features(self) -> list[FrameFeatures]:
        """The features of each chunk, at its own F0. Their `voice` marks the frames that are no pause."""
        chunks = with_progress(self._chunks, _DOING, unit="chunk")
        return [FrameFeatures(*one.encode(), one.prosody, self._speech(one), 0) for one in chunks]

    def mels(self) -> list[np.ndarray]:
        """Compute each chunk's log-mel (T, n_mels)."""
        analysis = {"mel": MelExtractor(self._spectrum)}
        return [with_frame_count(extract(one.audio, analysis)["mel"], len(one.voice)) for one in self._chunks]

    def content_frames(self) -> np.ndarray:
        """Gather the content frames (N, D) of all chunks, without the pauses."""
        frames = []
        for one in self.features:
            places = self._spectrum.clock.positions(one.clock.times(0, len(one.content))).round().astype(int)
            frames.append(one.content[one.voice[places.clip(0, len(one.voice) - 1)]])
        return np.concatenate(frames)

    def _speech(self, chunk: AnalysedChunk) -> np.ndarray:
        """Mark the chunk's frames (T,) that are no pause."""
        return widened(chunk.voice, _MARGIN_SECONDS, self._spectrum.clock.period)


def _chunks_with_voice(given: Sequence[AudioLike], extractor: FeatureExtractor) -> Iterator[tuple[str, AnalysedChunk]]:
    for one in given:
        try:
            analysis = SourceAnalysis(extractor.open(one), extractor, overlapping=False)
            yield from ((analysis.source.path.name, chunk) for chunk in analysis.chunks(_DOING) if chunk.voice.any())
        except UnreadableAudioError as error:
            if len(given) == 1:
                raise
            log.warning(f"{error} Leaving it out of the references.")
