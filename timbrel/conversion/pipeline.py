"""From a source to its conversion, a piece at a time, whatever speaks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from timbrel.conversion.analysis import Analyser, Input
from timbrel.conversion.loudness import following
from timbrel.conversion.outline import Outline, Passage
from timbrel.conversion.pieces import cross_faded, end_to_end
from util.audio import PEAK_LIMIT, Audio
from util.audio_streams import limited, resampled, with_length
from util.audio_writer import SYNTHETIC_COMMENT, output_format, output_rate, write_blocks
from util.clock import FrameClock
from util.errors import TimbrelError
from util.extractor import PITCH
from util.log import log
from util.pitch import PitchRange, move_between
from util.seeds import derive_seed

_PITCH_LIMITS = (30.0, 2100.0)  # Hz; a little wider than any tracker's range


class NotFiniteError(TimbrelError):
    pass


@dataclass(frozen=True, eq=False)
class Script:
    """What is to be said, over T spectrum frames."""

    content: np.ndarray  # (U, D)
    clock: FrameClock  # the content's
    prosody: np.ndarray  # (T, 3), at the pitch that is wanted
    voice: np.ndarray  # (T,), False in pauses
    seed: int


@dataclass(frozen=True)
class Performer:
    """A model, set to one target."""

    speak: Callable[[Script], np.ndarray]  # gives samples (T * hop_length,)
    pitch_range: PitchRange | None
    decides_length: bool = False


@dataclass(frozen=True)
class Pipeline:
    analyser: Analyser
    performer: Performer
    semitones: float | None = None  # from the source's own pitch; None moves it into the performer's range
    rate: int | None = None
    seed: int = 0

    def to_audio(self, given: Input) -> Audio:
        rate = self.rate or self.analyser.spectrum.sample_rate
        return Audio(np.concatenate([*self._blocks(given, rate, PEAK_LIMIT)]), rate)

    def to_file(self, given: Input, path: Path) -> None:
        rate = output_rate(path, self.analyser.spectrum.sample_rate, self.rate)
        blocks = self._blocks(given, rate, output_format(path).peak)
        write_blocks(path, blocks, rate, given.source.length_at(rate), SYNTHETIC_COMMENT)

    def _blocks(self, given: Input, rate: int, peak: float) -> Iterator[np.ndarray]:
        spectrum, is_free = self.analyser.spectrum, self.performer.decides_length
        outline = Outline(given, self.analyser, overlapping=not is_free)
        if not outline.has_voice:
            log.warning(f"Found no voice in {given.source.path}, so its conversion is silent.")
        waves = ((passage.piece, self._spoken(passage, outline)) for passage in outline.passages("Converting"))
        blocks = resampled((end_to_end if is_free else cross_faded)(waves, spectrum), spectrum.sample_rate, rate)
        return limited(blocks if is_free else with_length(blocks, given.source.length_at(rate)), rate, peak)

    def _spoken(self, passage: Passage, outline: Outline) -> np.ndarray:
        spectrum, prosody = self.analyser.spectrum, passage.prosody
        if not passage.voice.any():
            return np.zeros(passage.piece.frames * spectrum.hop_length, np.float32)
        if self.semitones is None:
            pitch = move_between(prosody[:, PITCH], outline.pitch_range, self.performer.pitch_range)
        else:
            pitch = prosody[:, PITCH] * 2 ** (self.semitones / 12)
        prosody[:, PITCH] = pitch.clip(*_PITCH_LIMITS)
        seed = derive_seed("convert", self.seed, passage.piece.first)
        wave = self.performer.speak(Script(*outline.content_of(passage), prosody, passage.voice, seed))
        if not np.isfinite(wave).all():
            raise NotFiniteError(
                f"The decoder's output for {outline.source.path} is not finite, so nothing was written. Lower any "
                "sampling temperature or guidance; if the run diverged, use an earlier checkpoint."
            )
        return following(wave, passage.power, passage.voice, spectrum)
