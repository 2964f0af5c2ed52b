"""Analysing a mono source: its chunks, its F0 contour and its voice activity. Only a few numbers a frame are kept."""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy.ndimage import find_objects, label

from timbrel.conversion.analysis.chunks import ChunkBounds, cut_into_chunks
from timbrel.conversion.analysis.classification import (
    clear_speech,
    find_background,
    find_singing,
    has_music_or_effects,
    heard_voice,
)
from timbrel.conversion.analysis.cues import CUES, measure_cues
from timbrel.conversion.analysis.features import FeatureExtractor, interpolate
from timbrel.conversion.analysis.sources import Source
from util.audio.core import SPEECH_LEVEL, Audio
from util.audio.features import ENERGY, PITCH, VOICED, FrameClock
from util.audio.pitch import PitchRange, move_between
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
_FADE_SECONDS, _VOWEL_SECONDS = 0.03, 0.6
_LOUD = 0.5  # a share of the power of the loudest frames


@dataclass(frozen=True, eq=False)
class AnalysedChunk:
    """One chunk with its context. Its arrays have a row for each of its frames."""

    bounds: ChunkBounds
    audio: Audio
    prosody: np.ndarray
    power: np.ndarray
    voice: np.ndarray
    sung: np.ndarray
    encode: Callable[[], tuple[np.ndarray, FrameClock]]  # computes the content frames (U, D) and their clock


class SourceAnalysis:
    """Finds the voice, the singing and the background in one pass over a source, and gives its chunks in a second.

    Unless `is_song` says which, each phrase is found to be sung or spoken. With `takes_any_note`, an instrument counts
    as a voice. With `keeps_content`, each chunk is encoded only once. `advance` is told the seconds of each chunk.
    """

    def __init__(
        self,
        source: Source,
        extractor: FeatureExtractor,
        overlapping: bool = True,
        is_song: bool | None = None,
        takes_any_note: bool = False,
        keeps_content: bool = False,
        advance: Callable[[float], None] = lambda seconds: None,
    ) -> None:
        self.source, self._extractor, spectrum = source, extractor, extractor.spectrum
        self._keeps_content, self._contents = keeps_content, dict[ChunkBounds, tuple[np.ndarray, FrameClock]]()
        self.period = spectrum.clock.period
        frames = spectrum.frame_count(source.length_at(spectrum.sample_rate))
        self._bounds = cut_into_chunks(source.power_at(spectrum.clock.times(0, frames)), spectrum, overlapping)
        self._prosody, self.power = np.empty((frames, 3), np.float32), np.empty(frames, np.float32)
        self._prosodies = []  # of each chunk, since their energies count from the chunk's own level
        rising, cues = np.empty(frames, bool), np.empty(frames, CUES)
        for bounds, audio in self._read("Finding the pitch"):
            wave, own = audio.at_rate(spectrum.sample_rate), slice(bounds.start, bounds.end)
            self._prosodies.append(extractor.prosody(source, audio, bounds))
            self._prosody[own] = self._prosodies[-1][bounds.core]
            self.power[own] = frame_power(wave, spectrum, bounds.frames)[bounds.core]
            rising[own] = above_noise_floor(wave, spectrum, bounds.frames)[bounds.core]
            cues[own] = measure_cues(audio, self._prosodies[-1], spectrum.clock)[bounds.core]
            advance((bounds.end - bounds.start) * self.period)
        self._heard = heard_voice(cues, self._prosody, self.period)
        self._clear_speech = clear_speech(cues, self.period)
        sound = self._with_unpitched(find_voice(self.power, rising, self._prosody, self.period))
        background = find_background(sound, self._heard, self.power, cues, self._prosody, self.period)
        if takes_any_note:
            background &= ~widened(sound, MARGIN_SECONDS, self.period)
        self._voice, self._background = sound & ~background, background
        self._sung = (
            find_singing(self._prosody, self._voice, self.period) if is_song is None else np.full(frames, is_song)
        )
        self.has_voice = bool(self._voice.any())
        self.has_background = has_music_or_effects(background, self.power, cues, self.period)
        self.background_seconds = float(background.sum() * self.period)

    @property
    def singing(self) -> np.ndarray:
        """Whether a voice holds notes in each frame (T,), even if it is converted as speech."""
        return (self._sung | find_singing(self._prosody, self._voice, self.period)) & self._voice

    def within(self, frames: np.ndarray) -> Self:
        """Return this analysis with a voice in these `frames` (T,) alone."""
        other = self._copy()
        other._voice = self._voice & frames
        return other

    def without_remains_of(self, mix: "SourceAnalysis") -> Self:
        """Return this analysis of a separated voice, without what is left of the music that `mix` has on its own."""
        return self.within(~mix._background | widened(self._clear_speech, MARGIN_SECONDS, self.period))

    def moved_into(self, target: PitchRange, talkers: np.ndarray) -> Self:
        """Return this analysis with the spoken F0 of each of the `talkers` (T,) moved from their range to `target`."""
        talkers, hz, other = talkers.copy(), self._prosody[:, PITCH], self._copy()
        for (run,) in find_objects(label(self._prosody[:, VOICED])[0]):  # a change within a vowel would be a leap
            if (run.stop - run.start) * self.period < _VOWEL_SECONDS:
                talkers[run] = np.bincount(talkers[run]).argmax()
        ratios = np.ones(len(hz), np.float32)
        for own in talkers == np.unique(talkers)[:, None]:
            spoken = own & ~self._sung
            ratios[spoken] = move_between(hz[spoken], self.within(own).spoken_and_sung_range[0], target) / hz[spoken]
        other._prosody, other._prosodies = self._prosody.copy(), [one.copy() for one in self._prosodies]
        other._prosody[:, PITCH] *= ratios
        for bounds, prosody in zip(self._bounds, other._prosodies, strict=True):
            prosody[:, PITCH] *= ratios[bounds.first : bounds.last]
        return other

    def _copy(self) -> Self:
        other = copy.copy(self)
        vars(other).pop("spoken_and_sung_range", None)
        return other

    def voiced_frames(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the F0 in Hz of each voiced frame of the voice, and whether that frame is sung."""
        is_voiced = self._voice & (self._prosody[:, VOICED] > 0)
        return self._prosody[is_voiced, PITCH], self._sung[is_voiced]

    @cached_property
    def spoken_and_sung_range(self) -> tuple[PitchRange | None, PitchRange | None]:
        hz, sung = self.voiced_frames()
        return PitchRange.measure([hz[~sung]]), PitchRange.measure([hz[sung]])

    @property
    def spoken_seconds(self) -> float:
        """The duration of the voiced frames that are not sung."""
        return float((~self.voiced_frames()[1]).sum() * self.period)

    def presence(self, separated: "SourceAnalysis | None" = None) -> Callable[[np.ndarray], np.ndarray]:
        """Return a function from times in seconds to a gain, which fades from 1 near the voice to 0 away from it.

        The analysis of the `separated` voice may have heard speech that the music drowns. Its other cues
        are not trusted, since what is left of an instrument may be like a vowel.
        """
        near = (widened(self._voice, MARGIN_SECONDS, self.period) | self._heard) & ~self._background
        if separated is not None:
            near |= widened(separated._clear_speech & separated._voice, MARGIN_SECONDS, self.period)
        near = smoothed(near, _FADE_SECONDS, self.period)
        near = near.round(6).astype(np.float32)  # so that away from a voice, it is exactly 0
        return partial(interpolate, near, self._extractor.spectrum.clock)

    def chunks(self, doing: str) -> Iterator[AnalysedChunk]:
        """Read the source again, a chunk at a time. `doing` is the title of the progress bar."""
        overall = speech_power(self.power, self._voice, self.period) if self.has_voice else 0.0
        for (bounds, audio), prosody in zip(self._read(doing), self._prosodies, strict=True):
            own, prosody = slice(bounds.first, bounds.last), prosody.copy()
            power, voice = self.power[own], self._voice[own]
            if voice.any() and not self.source.dumped and (level := audio.level()):
                # The extractor has levelled the chunk as a whole, where much room tone would pass for speech.
                speech = max(speech_power(power, voice, self.period), _QUIETEST_CHUNK * overall)
                gain = audio.at_level(SPEECH_LEVEL).level() / level  # which a click may have capped
                prosody[:, ENERGY] += math.log(SPEECH_LEVEL / math.sqrt(speech) / gain)
            encode = partial(self._encode, bounds, audio)
            yield AnalysedChunk(bounds, audio, prosody, power, voice, self._sung[own], encode)

    def _encode(self, bounds: ChunkBounds, audio: Audio) -> tuple[np.ndarray, FrameClock]:
        content = self._contents.get(bounds) or self._extractor.content(self.source, audio, bounds.first * self.period)
        if self._keeps_content:
            self._contents[bounds] = content
        return content

    def _with_unpitched(self, sound: np.ndarray) -> np.ndarray:
        """Add to the frames of `sound` (T,) what `find_voice` misses, such as a scream or a far whisper."""
        near = widened(sound, MARGIN_SECONDS, self.period)
        is_loud = (self.power > _LOUD * np.percentile(self.power, 95)) & above_room_noise(self.power)
        return sound | (~near & (is_loud | self._heard))

    def _read(self, doing: str) -> Iterator[tuple[ChunkBounds, Audio]]:
        all_bounds = self._bounds
        shown = with_progress(all_bounds, doing, unit="chunk") if len(all_bounds) >= _CHUNKS_FOR_A_BAR else all_bounds
        spans = [(self._sample_at(one.first), self._sample_at(one.last)) for one in all_bounds]
        return zip(shown, self.source.read(spans), strict=True)

    def _sample_at(self, frame: int) -> int:
        """Find the sample of the source at which a frame begins."""
        if frame == len(self.power):
            return self.source.length
        spectrum = self._extractor.spectrum
        return round(frame * spectrum.hop_length * self.source.rate / spectrum.sample_rate)
