"""Recordings of a target, without their pauses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dataset.extraction import MelExtractor, extract
from model.speaker.base import SpeakerEncoder
from timbrel.conversion.activity import widened
from timbrel.conversion.analysis import Analyser
from timbrel.conversion.outline import Outline, Passage
from timbrel.conversion.pipeline import Script
from timbrel.conversion.sources import AudioLike
from timbrel.easyvc.dump import with_length
from util.audio import Audio
from util.audio_reader import UnreadableAudioError
from util.errors import TimbrelError
from util.log import log
from util.pitch import PitchRange
from util.progress import with_progress

_MOST_SECONDS = 600  # it bounds the memory
_FEW_SECONDS = 3
_MARGIN_SECONDS = 0.1  # kept beside the voice, for weak consonants
_DOING = "Hearing the reference"


@dataclass(frozen=True, eq=False)
class Speech:
    """A piece of a reference. `kept` (T,) marks its frames that are no pause."""

    outline: Outline
    passage: Passage
    kept: np.ndarray

    @property
    def audio(self) -> Audio:
        samples = self.passage.audio.samples
        return Audio(
            samples[self.kept[np.arange(len(samples)) * len(self.kept) // len(samples)]], self.passage.audio.rate
        )


class References:
    """One that cannot be read is named and passed over, as long as some speech is left."""

    def __init__(self, given: Sequence[AudioLike], analyser: Analyser) -> None:
        self._spectrum, self.speech = analyser.spectrum, list[Speech]()
        self._period, seconds, held = analyser.spectrum.clock.period, 0.0, 0.0
        for speech in self._each(given, analyser):
            self.speech.append(speech)
            seconds += speech.kept.sum() * self._period
            if (held := held + speech.passage.audio.seconds) >= _MOST_SECONDS:
                log.info(f"Using the first {_MOST_SECONDS // 60} minutes of the references.")
                break
        if not self.speech:
            raise TimbrelError("The references hold no speech. Give a recording of the target alone, speaking.")
        if seconds < _FEW_SECONDS:
            log.warning(
                f"The references hold only {seconds:.1f} seconds of speech. Give 20 or more for a good likeness."
            )

    @cached_property
    def pitch_range(self) -> PitchRange | None:
        return PitchRange.measure(one.passage.voiced_hz for one in self.speech)

    def vector(self, encoder: SpeakerEncoder) -> np.ndarray:
        """The mean (dim,) of the pieces' vectors, by their lengths."""
        weights = [one.kept.sum() for one in self.speech]
        return np.average([encoder(one.audio) for one in self.speech], axis=0, weights=weights)

    @cached_property
    def scripts(self) -> list[Script]:
        """Each piece as it was said. Its `voice` marks what is kept."""
        pieces = with_progress(self.speech, _DOING, unit="piece")
        return [Script(*one.outline.content_of(one.passage), one.passage.prosody, one.kept, 0) for one in pieces]

    def mels(self) -> list[np.ndarray]:
        """Each piece's log-mel (T, n_mels)."""
        analysis = {"mel": MelExtractor(self._spectrum)}
        return [with_length(extract(one.passage.audio, analysis)["mel"], len(one.kept)) for one in self.speech]

    def content_frames(self) -> np.ndarray:
        """(N, D)"""
        frames = []
        for one in self.scripts:
            places = self._spectrum.clock.positions(one.clock.times(0, len(one.content))).round().astype(int)
            frames.append(one.content[one.voice[places.clip(0, len(one.voice) - 1)]])
        return np.concatenate(frames)

    def _each(self, given: Sequence[AudioLike], analyser: Analyser) -> Iterator[Speech]:
        for one in given:
            try:
                outline = Outline(analyser.open_any(one), analyser, overlapping=False)
                for passage in outline.passages(_DOING):
                    if passage.voice.any():
                        yield Speech(outline, passage, widened(passage.voice, _MARGIN_SECONDS, self._period))
            except UnreadableAudioError as error:
                if len(given) == 1:
                    raise
                log.warning(f"{error} Leaving it out of the references.")
