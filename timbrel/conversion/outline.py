"""A first pass over a recording: its pieces, its melody, and where it holds a voice. It keeps a few numbers a frame."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from timbrel.conversion.activity import find_voice, frame_power, stands_out
from timbrel.conversion.analysis import Analyser, Input
from timbrel.conversion.loudness import speech_power
from timbrel.conversion.pieces import Piece, cut_into_pieces
from timbrel.conversion.sources import Source
from util.audio import SPEECH_LEVEL, Audio
from util.clock import FrameClock
from util.extractor import ENERGY, PITCH, VOICED
from util.pitch import PitchRange
from util.progress import with_progress
from util.spectrum import Spectrum

_QUIETEST_PIECE = 0.01  # of the speech's power: levelling would make a lone breath as loud as a word
_PIECES_FOR_A_BAR = 4


@dataclass(frozen=True, eq=False)
class Passage:
    """One piece, with its context. The arrays have a row for each of its frames."""

    piece: Piece
    audio: Audio
    prosody: np.ndarray
    power: np.ndarray
    voice: np.ndarray

    @property
    def voiced_hz(self) -> np.ndarray:
        return _voiced_hz(self.prosody, self.voice)


class Outline:
    def __init__(self, given: Input, analyser: Analyser, overlapping: bool = True) -> None:
        self._given, self._analyser = given, analyser
        self.source, spectrum = given.source, analyser.spectrum
        self._period = spectrum.clock.period
        frames = spectrum.frame_count(self.source.length_at(spectrum.sample_rate))
        self._pieces = cut_into_pieces(self.source.power_at(spectrum.clock.times(0, frames)), spectrum, overlapping)
        self._prosody, self._power = np.empty((frames, 3), np.float32), np.empty(frames, np.float32)
        self._prosodies = []  # of each piece, since their energies count from the piece's own level
        rising = np.empty(frames, bool)
        for piece, audio in self._read("Finding the pitch"):
            wave, own = audio.at_rate(spectrum.sample_rate), slice(piece.start, piece.end)
            self._prosodies.append(analyser.prosody(given, audio, piece))
            self._prosody[own] = self._prosodies[-1][piece.core]
            self._power[own] = frame_power(wave, spectrum, piece.frames)[piece.core]
            rising[own] = stands_out(wave, spectrum, piece.frames)[piece.core]
        self._voice = find_voice(self._power, rising, self._prosody, self._period)

    @property
    def has_voice(self) -> bool:
        return bool(self._voice.any())

    @cached_property
    def pitch_range(self) -> PitchRange | None:
        return PitchRange.measure([_voiced_hz(self._prosody, self._voice)])

    def passages(self, doing: str) -> Iterator[Passage]:
        """The second pass."""
        overall = speech_power(self._power, self._voice, self._period) if self.has_voice else 0.0
        for (piece, audio), prosody in zip(self._read(doing), self._prosodies, strict=True):
            power, voice = self._power[piece.first : piece.last], self._voice[piece.first : piece.last]
            prosody = prosody.copy()
            if voice.any() and self._given.row is None and (level := audio.level()):
                # The extractor has levelled the piece as a whole, where much room tone would pass for speech.
                speech = max(speech_power(power, voice, self._period), _QUIETEST_PIECE * overall)
                gain = audio.at_level(SPEECH_LEVEL).level() / level  # which a click may have capped
                prosody[:, ENERGY] += math.log(SPEECH_LEVEL / math.sqrt(speech) / gain)
            yield Passage(piece, audio, prosody, power, voice)

    def content_of(self, passage: Passage) -> tuple[np.ndarray, FrameClock]:
        return self._analyser.content(self._given, passage.audio, passage.piece.first * self._period)

    def _read(self, doing: str) -> Iterator[tuple[Piece, Audio]]:
        pieces = self._pieces
        shown = with_progress(pieces, doing, unit="piece") if len(pieces) >= _PIECES_FOR_A_BAR else pieces
        return zip(shown, self.source.read(_spans(pieces, self.source, self._analyser.spectrum)), strict=True)


def _voiced_hz(prosody: np.ndarray, voice: np.ndarray) -> np.ndarray:
    return prosody[voice & (prosody[:, VOICED] > 0), PITCH]


def _spans(pieces: Sequence[Piece], source: Source, spectrum: Spectrum) -> list[tuple[int, int]]:
    """Samples of the source. Each is worked out from the start, so that no rounding adds up."""

    def sample(frame: int) -> int:
        if frame == pieces[-1].last:
            return source.length
        return round(frame * spectrum.hop_length * source.rate / spectrum.sample_rate)

    return [(sample(piece.first), sample(piece.last)) for piece in pieces]
