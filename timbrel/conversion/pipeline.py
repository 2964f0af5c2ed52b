"""From a source to its conversion, a chunk at a time, with any Synthesizer."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from timbrel.conversion.analysis.chunks import cross_faded, end_to_end
from timbrel.conversion.analysis.features import FeatureExtractor, Input
from timbrel.conversion.analysis.recording import AnalysedChunk, SourceAnalysis
from timbrel.conversion.loudness import match_loudness
from util.audio.core import PEAK_LIMIT, Audio
from util.audio.features import PITCH, FrameClock
from util.audio.pitch import PitchRange, move_between, move_by_octaves
from util.audio.streams import limited, resampled, with_length
from util.audio.writer import SYNTHETIC_COMMENT, output_format, output_rate, write_blocks
from util.errors import TimbrelError
from util.log import log
from util.seeds import derive_seed

_PITCH_LIMITS = (30.0, 2100.0)  # Hz; a little wider than any tracker's range
_REACH, _MUCH_BEYOND = 0.5, 0.15  # in ln Hz from a voice's median, about nine semitones; and a share of the frames
_LONG_SILENCED_SECONDS = 0.5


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
    is_sung: bool = False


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
    semitones: float | None = None  # from the source's own pitch; None moves it into the synthesizer's range
    rate: int | None = None
    seed: int = 0
    is_song: bool = False  # then only whole octaves move it into that range

    def to_audio(self, given: Input) -> Audio:
        rate = self.rate or self.extractor.spectrum.sample_rate
        return Audio(np.concatenate([*self._blocks(given, rate, PEAK_LIMIT)]), rate)

    def to_file(self, given: Input, path: Path, replace: bool = True) -> None:
        rate = output_rate(path, self.extractor.spectrum.sample_rate, self.rate)
        blocks = self._blocks(given, rate, output_format(path).peak)
        write_blocks(path, blocks, rate, given.source.length_at(rate), SYNTHETIC_COMMENT, replace)

    def _blocks(self, given: Input, rate: int, peak: float) -> Iterator[np.ndarray]:
        spectrum, is_free = self.extractor.spectrum, self.synthesizer.decides_length
        analysis = SourceAnalysis(given, self.extractor, overlapping=not is_free)
        if not analysis.has_voice:
            log.warning(f"Found no voice in {given.source.path}, so its conversion is silent.")
        else:
            self._tell_limits(analysis)
        waves = ((chunk.bounds, self._converted(chunk, analysis)) for chunk in analysis.chunks("Converting"))
        blocks = resampled((end_to_end if is_free else cross_faded)(waves, spectrum), spectrum.sample_rate, rate)
        return limited(blocks if is_free else with_length(blocks, given.source.length_at(rate)), rate, peak)

    def _moved(self, pitch: np.ndarray, analysis: SourceAnalysis) -> np.ndarray:
        if self.semitones is not None:
            return pitch * 2 ** (self.semitones / 12)
        move = move_by_octaves if self.is_song else move_between
        return move(pitch, analysis.pitch_range, self.synthesizer.pitch_range)

    def _tell_limits(self, analysis: SourceAnalysis) -> None:
        path, own = analysis.source.path, self.synthesizer.pitch_range
        if (seconds := analysis.silenced_seconds) >= _LONG_SILENCED_SECONDS:
            advice = "" if self.is_song else " If that is a high note, add --mode song."
            log.warning(f"Found no voice in {seconds:.1f} loud seconds of {path}, so they are silent.{advice}")
        if self.synthesizer.has_learnt_pitch and own is not None and len(hz := analysis.voiced_hz):
            beyond = np.mean(np.abs(np.log(self._moved(hz, analysis)) - own.centre) > max(_REACH, 3 * own.spread))
            if beyond > _MUCH_BEYOND:
                log.warning(
                    f"{beyond:.0%} of the pitch of {path} is far from the {np.exp(own.centre):.0f} Hz that this voice "
                    "has learnt, and may come out rough or out of tune. Move it with --pitch, or train `voice`, "
                    "whose oscillator sings any note."
                )

    def _converted(self, chunk: AnalysedChunk, analysis: SourceAnalysis) -> np.ndarray:
        spectrum, prosody = self.extractor.spectrum, chunk.prosody
        if not chunk.voice.any():
            return np.zeros(chunk.bounds.frames * spectrum.hop_length, np.float32)
        prosody[:, PITCH] = self._moved(prosody[:, PITCH], analysis).clip(*_PITCH_LIMITS)
        seed = derive_seed("convert", self.seed, chunk.bounds.first)
        is_sung = self.is_song or (self.semitones is not None and self.semitones % 12 == 0)  # the key is kept
        wave = self.synthesizer.synthesize(
            FrameFeatures(*analysis.content_of(chunk), prosody, chunk.voice, seed, is_sung)
        )
        if not np.isfinite(wave).all():
            raise NotFiniteError(
                f"The decoder's output for {analysis.source.path} is not finite, so nothing was written. Lower any "
                "sampling temperature or guidance; if the run diverged, use an earlier checkpoint."
            )
        return match_loudness(wave, chunk.power, chunk.voice, spectrum)
