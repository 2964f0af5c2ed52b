"""A first pass over a recording: its chunks, its F0 contour and its voice activity. It keeps a few numbers a frame."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from timbrel.conversion.analysis.background import find_background, has_music_or_effects, heard_voice
from timbrel.conversion.analysis.chunks import ChunkBounds, cut_into_chunks
from timbrel.conversion.analysis.cues import CUES, measure_cues
from timbrel.conversion.analysis.features import FeatureExtractor, Input
from timbrel.conversion.analysis.singing import find_singing
from timbrel.conversion.analysis.sources import Source
from util.audio.core import SPEECH_LEVEL, Audio
from util.audio.features import ENERGY, PITCH, VOICED, FrameClock
from util.audio.pitch import PitchRange
from util.audio.spectrum import Spectrum
from util.audio.vad import (
    MARGIN_SECONDS,
    above_noise_floor,
    above_room_noise,
    find_voice,
    frame_power,
    smoothed,
    speech_power,
    widened,
)
from util.log import with_progress

_QUIETEST_CHUNK = 0.01  # of the speech's power: levelling would make a lone breath as loud as a word
_CHUNKS_FOR_A_BAR = 4
_FADE_SECONDS = 0.03
_MUSIC, _SECONDS_TO_TELL = 5e-4, 2.0  # the first is a share of the speech's power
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
    def __init__(
        self,
        given: Input,
        extractor: FeatureExtractor,
        overlapping: bool = True,
        is_song: bool | None = None,
        takes_any_note: bool = False,
        advance: Callable[[float], None] = lambda seconds: None,
    ) -> None:
        """Unless `is_song` says which, each phrase is found to be sung or spoken. With `takes_any_note`, an instrument
        counts as a voice. `advance` is told the seconds of each chunk.
        """
        self._given, self._extractor, self._is_song = given, extractor, is_song
        self.source, spectrum = given.source, extractor.spectrum
        self._period = spectrum.clock.period
        frames = spectrum.frame_count(self.source.length_at(spectrum.sample_rate))
        self._bounds = cut_into_chunks(self.source.power_at(spectrum.clock.times(0, frames)), spectrum, overlapping)
        self._prosody, self._power = np.empty((frames, 3), np.float32), np.empty(frames, np.float32)
        self._prosodies = []  # of each chunk, since their energies count from the chunk's own level
        rising, cues = np.empty(frames, bool), np.empty(frames, CUES)
        for bounds, audio in self._read("Finding the pitch"):
            wave, own = audio.at_rate(spectrum.sample_rate), slice(bounds.start, bounds.end)
            self._prosodies.append(extractor.prosody(given, audio, bounds))
            self._prosody[own] = self._prosodies[-1][bounds.core]
            self._power[own] = frame_power(wave, spectrum, bounds.frames)[bounds.core]
            rising[own] = above_noise_floor(wave, spectrum, bounds.frames)[bounds.core]
            cues[own] = measure_cues(audio, self._prosodies[-1], spectrum.clock)[bounds.core]
            advance((bounds.end - bounds.start) * self._period)
        self._heard = heard_voice(cues, self._prosody, self._period)
        sound = self._with_the_missed(find_voice(self._power, rising, self._prosody, self._period))
        background = find_background(sound, self._heard, self._power, cues, self._period)
        if takes_any_note:
            background &= ~widened(sound, MARGIN_SECONDS, self._period)
        self._voice, self._background = sound & ~background, background
        # Music or effects, away from the voice.
        self.has_background = has_music_or_effects(background, self._power, cues, self._period)
        self.background_seconds = float(background.sum() * self._period)
        self.has_music = self._voice.sum() * self._period > _SECONDS_TO_TELL and bool(
            np.median(cues["tones"][self._voice]) > _MUSIC * speech_power(self._power, self._voice, self._period)
        )

    @property
    def has_voice(self) -> bool:
        return bool(self._voice.any())

    @property
    def voiced_hz(self) -> np.ndarray:
        return _voiced_hz(self._prosody, self._voice)

    @cached_property
    def sung(self) -> np.ndarray:
        """Whether each frame (T,) lies in a sung phrase."""
        if self._is_song is None:
            return find_singing(self._prosody, self._voice, self._period)
        return np.full(len(self._voice), self._is_song)

    @cached_property
    def spoken_and_sung_range(self) -> tuple[PitchRange | None, PitchRange | None]:
        spoken, sung = (
            PitchRange.measure([_voiced_hz(self._prosody, self._voice & one)]) for one in (~self.sung, self.sung)
        )
        return spoken, sung

    @property
    def voiced_are_sung(self) -> np.ndarray:
        """For each of `voiced_hz`, whether it is sung."""
        return self.sung[self._voice & (self._prosody[:, VOICED] > 0)]

    def presence(self) -> Callable[[np.ndarray], np.ndarray]:
        """From times in seconds to 1 near a voice, 0 away from it, and a fade between."""
        near = (widened(self._voice, MARGIN_SECONDS, self._period) | self._heard) & ~self._background
        near = smoothed(near, _FADE_SECONDS, self._period)
        near = near.round(6).astype(np.float32)  # so that away from a voice, it is exactly 0

        def at(times: np.ndarray) -> np.ndarray:
            places = self._extractor.spectrum.clock.positions(times).clip(0, len(near) - 1)
            first = int(places.min(initial=len(near) - 1))
            some = near[first : int(places.max(initial=0)) + 2]
            return np.interp(places - first, np.arange(len(some)), some) if len(some) else places

        return at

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

    def _with_the_missed(self, sound: np.ndarray) -> np.ndarray:
        """`sound` (T,), and what has no pitch and is too steady or faint for it, such as a scream or a far whisper."""
        near = widened(sound, MARGIN_SECONDS, self._period)
        is_loud = (self._power > _LOUD * np.percentile(self._power, 95)) & above_room_noise(self._power)
        return sound | (~near & (is_loud | self._heard))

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
