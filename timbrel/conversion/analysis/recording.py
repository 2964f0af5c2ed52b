"""A first pass over a recording: its chunks, its F0 contour and its voice activity. It keeps a few numbers a frame."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from timbrel.conversion.analysis.chunks import ChunkBounds, cut_into_chunks
from timbrel.conversion.analysis.features import FeatureExtractor, Input
from timbrel.conversion.analysis.sources import Source
from util.audio.core import SPEECH_LEVEL, Audio
from util.audio.features import ENERGY, PITCH, VOICED, FrameClock
from util.audio.pitch import PitchRange
from util.audio.spectrum import Spectrum
from util.audio.vad import MARGIN_SECONDS, above_noise_floor, find_voice, frame_power, speech_power, widened
from util.log import with_progress

_QUIETEST_CHUNK = 0.01  # of the speech's power: levelling would make a lone breath as loud as a word
_CHUNKS_FOR_A_BAR = 4
_LOUD = 0.5  # as a share of power


@dataclass(frozen=True, eq=False)
class AnalysedChunk:
    """One chunk, with its context. The arrays have a row for each of its frames."""

    bounds: ChunkBounds
    audio: Audio
    prosody: np.ndarray
    power: np.ndarray
    voice: np.ndarray

    @property
    def voiced_hz(self) -> np.ndarray:
        return _voiced_hz(self.prosody, self.voice)


class SourceAnalysis:
    def __init__(self, given: Input, extractor: FeatureExtractor, overlapping: bool = True) -> None:
        self._given, self._extractor = given, extractor
        self.source, spectrum = given.source, extractor.spectrum
        self._period = spectrum.clock.period
        frames = spectrum.frame_count(self.source.length_at(spectrum.sample_rate))
        self._bounds = cut_into_chunks(self.source.power_at(spectrum.clock.times(0, frames)), spectrum, overlapping)
        self._prosody, self._power = np.empty((frames, 3), np.float32), np.empty(frames, np.float32)
        self._prosodies = []  # of each chunk, since their energies count from the chunk's own level
        rising = np.empty(frames, bool)
        for bounds, audio in self._read("Finding the pitch"):
            wave, own = audio.at_rate(spectrum.sample_rate), slice(bounds.start, bounds.end)
            self._prosodies.append(extractor.prosody(given, audio, bounds))
            self._prosody[own] = self._prosodies[-1][bounds.core]
            self._power[own] = frame_power(wave, spectrum, bounds.frames)[bounds.core]
            rising[own] = above_noise_floor(wave, spectrum, bounds.frames)[bounds.core]
        self._voice = find_voice(self._power, rising, self._prosody, self._period)

    @property
    def has_voice(self) -> bool:
        return bool(self._voice.any())

    @cached_property
    def pitch_range(self) -> PitchRange | None:
        return PitchRange.measure([self.voiced_hz])

    @property
    def voiced_hz(self) -> np.ndarray:
        return _voiced_hz(self._prosody, self._voice)

    @property
    def silenced_seconds(self) -> float:
        """Of sound that is about as loud as the loudest, and yet counts as no voice."""
        is_loud = self._power > _LOUD * np.percentile(self._power, 95)
        return float((is_loud & ~widened(self._voice, MARGIN_SECONDS, self._period)).sum() * self._period)

    def chunks(self, doing: str) -> Iterator[AnalysedChunk]:
        """The second pass."""
        overall = speech_power(self._power, self._voice, self._period) if self.has_voice else 0.0
        for (bounds, audio), prosody in zip(self._read(doing), self._prosodies, strict=True):
            power, voice = self._power[bounds.first : bounds.last], self._voice[bounds.first : bounds.last]
            prosody = prosody.copy()
            if voice.any() and not self._given.is_dumped and (level := audio.level()):
                # The extractor has levelled the chunk as a whole, where much room tone would pass for speech.
                speech = max(speech_power(power, voice, self._period), _QUIETEST_CHUNK * overall)
                gain = audio.at_level(SPEECH_LEVEL).level() / level  # which a click may have capped
                prosody[:, ENERGY] += math.log(SPEECH_LEVEL / math.sqrt(speech) / gain)
            yield AnalysedChunk(bounds, audio, prosody, power, voice)

    def content_of(self, chunk: AnalysedChunk) -> tuple[np.ndarray, FrameClock]:
        return self._extractor.content(self._given, chunk.audio, chunk.bounds.first * self._period)

    def _read(self, doing: str) -> Iterator[tuple[ChunkBounds, Audio]]:
        all_bounds = self._bounds
        shown = with_progress(all_bounds, doing, unit="chunk") if len(all_bounds) >= _CHUNKS_FOR_A_BAR else all_bounds
        return zip(shown, self.source.read(_spans(all_bounds, self.source, self._extractor.spectrum)), strict=True)


def _voiced_hz(prosody: np.ndarray, voice: np.ndarray) -> np.ndarray:
    return prosody[voice & (prosody[:, VOICED] > 0), PITCH]


def _spans(all_bounds: Sequence[ChunkBounds], source: Source, spectrum: Spectrum) -> list[tuple[int, int]]:
    """Samples of the source. Each is worked out from the start, so that no rounding adds up."""

    def sample(frame: int) -> int:
        if frame == all_bounds[-1].last:
            return source.length
        return round(frame * spectrum.hop_length * source.rate / spectrum.sample_rate)

    return [(sample(bounds.first), sample(bounds.last)) for bounds in all_bounds]
