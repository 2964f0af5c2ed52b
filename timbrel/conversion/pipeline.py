"""From a source to its conversion, a chunk at a time, with any Synthesizer."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from timbrel.conversion.analysis.chunks import ChunkBounds, cross_faded, end_to_end
from timbrel.conversion.analysis.features import FeatureExtractor, Input
from timbrel.conversion.analysis.recording import AnalysedChunk, SourceAnalysis
from timbrel.conversion.controls import Pitch, Scale, with_formants_moved
from timbrel.conversion.loudness import gated, match_loudness
from util.audio.core import PEAK_LIMIT, Audio
from util.audio.features import PITCH, FrameClock
from util.audio.pitch import F0_LIMITS, PitchRange, move_between, move_by_octaves
from util.audio.streams import limited, resampled, with_length
from util.audio.writer import SYNTHETIC_COMMENT, output_format, output_rate, write_blocks
from util.errors import TimbrelError
from util.log import log
from util.seeds import derive_seed

_REACH, _MUCH_BEYOND = 0.5, 0.15  # in ln Hz from a voice's median, about nine semitones; and a share of the frames
_ANALYSIS_SHARE = 0.25  # of a conversion's time


class NotFiniteError(TimbrelError):
    pass


@dataclass(frozen=True, eq=False)
class FrameFeatures:
    """A Synthesizer's input, over T mel frames."""

    content: np.ndarray  # (U, D)
    clock: FrameClock  # the content's
    prosody: np.ndarray  # (T, 3), at the pitch that is wanted
    voice: np.ndarray  # (T,), False in pauses
    seed: int
    sung: np.ndarray | None = None  # (T,), True in sung phrases


@dataclass(frozen=True)
class Synthesizer:
    """A model, set to one target."""

    synthesize: Callable[[FrameFeatures], np.ndarray]  # gives samples (T * hop_length,)
    pitch_range: PitchRange | None
    decides_length: bool = False
    has_learnt_pitch: bool = False  # without an oscillator, so that it can say only what it has heard


@dataclass(frozen=True)
class Pipeline:
    extractor: FeatureExtractor
    synthesizer: Synthesizer
    pitch: Pitch = field(default_factory=Pitch)
    seed: int = 0
    is_song: bool | None = None  # None finds that out for each phrase
    scale: Scale | None = None
    curve: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None  # from Hz and their times to the wanted Hz
    formant: float = 0.0  # semitones
    follows_loudness: bool = True
    keeps_background: bool | None = None  # None leaves that to the recording
    advance: Callable[[float], None] = lambda seconds: None  # told of the work done, in seconds of the source

    def to_audio(self, given: Input, rate: int | None = None) -> Audio:
        rate = rate or self.extractor.spectrum.sample_rate
        return Audio(np.concatenate([*self._voice_alone(given, rate, PEAK_LIMIT)]), rate)

    def to_file(self, given: Input, path: Path) -> None:
        rate = output_rate(path, self.extractor.spectrum.sample_rate)
        blocks = self._voice_alone(given, rate, output_format(path).peak)
        write_blocks(path, blocks, rate, given.source.length_at(rate), SYNTHETIC_COMMENT)

    def analysed(self, given: Input) -> SourceAnalysis:
        return SourceAnalysis(
            given,
            self.extractor if self.is_song is False else self.extractor.for_singing,
            overlapping=not self.synthesizer.decides_length,
            is_song=self.is_song,
            # What is called a song is taken for a lone vocal, unless the user has said that there is more.
            takes_any_note=bool(self.is_song and not self.keeps_background),
            advance=lambda seconds: self.advance(_ANALYSIS_SHARE * seconds),
        )

    def blocks(self, analysis: SourceAnalysis, rate: int, peak: float) -> Iterator[np.ndarray]:
        spectrum, is_free = self.extractor.spectrum, self.synthesizer.decides_length

        def waves() -> Iterator[tuple[ChunkBounds, np.ndarray]]:
            for chunk in analysis.chunks("Converting"):
                wave, bounds = self._converted(chunk, analysis), chunk.bounds
                self.advance((1 - _ANALYSIS_SHARE) * (bounds.end - bounds.start) * spectrum.clock.period)
                yield bounds, wave

        blocks = resampled((end_to_end if is_free else cross_faded)(waves(), spectrum), spectrum.sample_rate, rate)
        return limited(blocks if is_free else with_length(blocks, analysis.source.length_at(rate)), rate, peak)

    def tell_limits(self, analysis: SourceAnalysis, keeps_background: bool) -> None:
        path, own = analysis.source.path, self.synthesizer.pitch_range
        advice = " If that is singing, add --mode song." if analysis.has_background and not self.is_song else ""
        if not analysis.has_voice:
            outcome = "nothing is converted" if keeps_background else "its conversion is silent"
            log.warning(f"Found no voice in {path}, so {outcome}.{advice}")
        elif analysis.has_background:
            outcome = "stay as they are" if keeps_background else "are silent"
            found = f"{analysis.background_seconds:.1f} seconds of {path} sound like music or effects"
            (log.info if keeps_background else log.warning)(f"{found}, and {outcome}.{advice}")
        if analysis.has_music:
            log.warning(
                f"{path} seems to have music under the voice, which will be lost there and may roughen it. Separate "
                "the two first, as with Demucs, and give the music with --accompaniment."
            )
        if self.synthesizer.has_learnt_pitch and own is not None and len(hz := analysis.voiced_hz):
            hz = self._moved(hz, analysis.voiced_are_sung, analysis)
            beyond = np.mean(np.abs(np.log(hz) - own.centre) > max(_REACH, 3 * own.spread))
            if beyond > _MUCH_BEYOND:
                log.warning(
                    f"{beyond:.0%} of the pitch of {path} is far from the {np.exp(own.centre):.0f} Hz that this voice "
                    "has learnt, and may come out rough or out of tune. Move it with --pitch, or train `voice`, "
                    "whose oscillator sings any note."
                )

    def _voice_alone(self, given: Input, rate: int, peak: float) -> Iterator[np.ndarray]:
        self.tell_limits(analysis := self.analysed(given), keeps_background=False)
        return self.blocks(analysis, rate, peak)

    def _moved(self, hz: np.ndarray, sung: np.ndarray, analysis: SourceAnalysis) -> np.ndarray:
        """Only whole octaves move what is `sung` into the synthesizer's range, so that it stays in its key."""
        if self.pitch.to_target:
            (speech, song), target = analysis.spoken_and_sung_range, self.synthesizer.pitch_range
            hz = np.where(sung, move_by_octaves(hz, song, target), move_between(hz, speech, target))
        return hz * 2 ** (self.pitch.semitones / 12)

    def _converted(self, chunk: AnalysedChunk, analysis: SourceAnalysis) -> np.ndarray:
        spectrum, prosody = self.extractor.spectrum, chunk.prosody
        if not chunk.voice.any():
            return np.zeros(chunk.bounds.frames * spectrum.hop_length, np.float32)
        sung = analysis.sung[chunk.bounds.first : chunk.bounds.last]
        hz = self._moved(prosody[:, PITCH], sung, analysis)
        if self.curve is not None:
            hz = self.curve(hz, spectrum.clock.times(chunk.bounds.first, len(hz)))
        if self.scale is not None:
            hz = self.scale.snapped(hz, spectrum.clock.period)
        prosody[:, PITCH] = hz.clip(*F0_LIMITS)
        seed = derive_seed("convert", self.seed, chunk.bounds.first)
        wave = self.synthesizer.synthesize(FrameFeatures(*analysis.content_of(chunk), prosody, chunk.voice, seed, sung))
        if not np.isfinite(wave).all():
            raise NotFiniteError(
                f"The decoder's output for {analysis.source.path} is not finite, so nothing was written. Lower any "
                "sampling temperature or guidance; if the run diverged, use an earlier checkpoint."
            )
        if self.formant:
            wave = with_formants_moved(wave, spectrum.sample_rate, prosody[:, PITCH], self.formant)
        if not self.follows_loudness:
            return gated(wave, chunk.voice, spectrum)
        return match_loudness(wave, chunk.power, chunk.voice, spectrum)
