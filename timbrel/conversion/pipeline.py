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
from util.audio.pitch import PitchRange, move_between
from util.audio.streams import limited, resampled, with_length
from util.audio.writer import SYNTHETIC_COMMENT, output_format, output_rate, write_blocks
from util.errors import TimbrelError
from util.log import log
from util.seeds import derive_seed

_PITCH_LIMITS = (30.0, 2100.0)  # Hz; a little wider than any tracker's range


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


@dataclass(frozen=True)
class Synthesizer:
    """A model, set to one target."""

    synthesize: Callable[[FrameFeatures], np.ndarray]  # gives samples (T * hop_length,)
    pitch_range: PitchRange | None
    decides_length: bool = False


@dataclass(frozen=True)
class Pipeline:
    extractor: FeatureExtractor
    synthesizer: Synthesizer
    semitones: float | None = None  # from the source's own pitch; None moves it into the synthesizer's range
    rate: int | None = None
    seed: int = 0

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
        waves = ((chunk.bounds, self._converted(chunk, analysis)) for chunk in analysis.chunks("Converting"))
        blocks = resampled((end_to_end if is_free else cross_faded)(waves, spectrum), spectrum.sample_rate, rate)
        return limited(blocks if is_free else with_length(blocks, given.source.length_at(rate)), rate, peak)

    def _converted(self, chunk: AnalysedChunk, analysis: SourceAnalysis) -> np.ndarray:
        spectrum, prosody = self.extractor.spectrum, chunk.prosody
        if not chunk.voice.any():
            return np.zeros(chunk.bounds.frames * spectrum.hop_length, np.float32)
        if self.semitones is None:
            pitch = move_between(prosody[:, PITCH], analysis.pitch_range, self.synthesizer.pitch_range)
        else:
            pitch = prosody[:, PITCH] * 2 ** (self.semitones / 12)
        prosody[:, PITCH] = pitch.clip(*_PITCH_LIMITS)
        seed = derive_seed("convert", self.seed, chunk.bounds.first)
        wave = self.synthesizer.synthesize(FrameFeatures(*analysis.content_of(chunk), prosody, chunk.voice, seed))
        if not np.isfinite(wave).all():
            raise NotFiniteError(
                f"The decoder's output for {analysis.source.path} is not finite, so nothing was written. Lower any "
                "sampling temperature or guidance; if the run diverged, use an earlier checkpoint."
            )
        return match_loudness(wave, chunk.power, chunk.voice, spectrum)
