"""A trained voice, set to a target: one of its speakers, a blend of them, or the voice in some references."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from numbers import Real
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from dataset.extractors import MelExtractor, extract
from model.files.tensors import TensorFile
from model.settings import ModelSettings
from model.speaker.base import SpeakerEncoder
from model.stored import StoredModel
from model.vocoder.base import F0, Vocoder
from model.voice import Voice
from timbrel.conversion.analysis.dumps import build_extractor
from timbrel.conversion.analysis.features import FeatureExtractor, FrameFeatures
from timbrel.conversion.analysis.sources import AudioLike
from timbrel.conversion.models.references import References
from timbrel.conversion.models.retrieval import (
    FOR_REFERENCES,
    ResidualCorrection,
    Retrieval,
    batch_for,
    can_correct,
    decoded_mel,
    reconstructed,
)
from timbrel.conversion.models.stored_frames import NoFramesError, SpeakerFrames
from timbrel.conversion.synthesis import Synthesizer
from util.audio.core import Audio
from util.audio.pitch import PitchRange
from util.errors import Problem, TimbrelError, name_few
from util.log import log

Speakers = str | Mapping[str, float]  # a name, or names with their weights


class TrainedModel:
    """Makes a `Synthesizer` for any target of a voice, whose weights must not change meanwhile.

    `find_frames` opens the file of frames for retrieval, and `origin` names the voice in messages.
    """

    def __init__(
        self, voice: Voice, extractor: FeatureExtractor, find_frames: Callable[[], TensorFile | None], origin: Path
    ) -> None:
        self.voice, self.extractor, self._find_frames, self._origin = voice, extractor, find_frames, origin
        self.speakers, self._moments = voice.statistics.speakers, voice.statistics.of_content()
        self.rate, self.top_hz = voice.rate, voice.top_hz
        self._retrievable: dict[int, tuple[Tensor, ResidualCorrection | None]] = {}
        # The vocoder is loaded now, so that one that does not fit is refused before any conversion.
        vocoder = voice.vocoder if voice.trainer.output == "mel" else None
        self.follows_pitch = "pitch" in voice.settings.prosody_inputs or vocoder is None

    @classmethod
    def load(cls, stored: StoredModel, device: torch.device) -> Self:
        (voice := stored.voice()).trainer.to(device)
        extractor = build_extractor(stored.settings, stored.config or {}, stored.statistics.content_dim, device)
        return cls(voice, extractor, lambda: stored.frames, stored.path)

    def as_speakers(self, speakers: Speakers | None, retrieval: float | None) -> Synthesizer:
        """Set the voice to a training speaker or a blend. Without a `retrieval`, the voice's own ratio applies."""
        shares, pitch = blend_of(self.voice, speakers)
        vector = self.voice.blended(shares) if len(shares) > 1 else None
        synthesizer = partial(self.synthesizer, next(iter(shares)), vector, pitch)
        if not (ratio := self.voice.settings.retrieval if retrieval is None else retrieval):
            return synthesizer()
        try:
            kept = [(*self._frames_of(index), share) for index, share in shares.items()]
        except NoFramesError as error:
            if retrieval is not None:
                raise
            cause = f"{error.problem.cause} Going on without, which sounds less like the target."
            log.warning(Problem(cause, error.problem.remedy, "frames"))
            return synthesizer()
        retrieve = Retrieval([(content, share) for content, _, share in kept], ratio, self._moments)
        return synthesizer(retrieve, [(correct, ratio * share) for _, correct, share in kept if correct])

    def as_references(self, given: Sequence[AudioLike], retrieval: float | None) -> Synthesizer:
        """Set a zero-shot voice to the speaker of some recordings, which also supply the frames for retrieval."""
        if not self.voice.settings.speaker.takes_references:
            raise TimbrelError(
                f"This voice knows only the speakers that it was trained on ({name_few(self.speakers)}), and takes no "
                "references.",
                "Name one with --speaker. For a new voice, use `timbrel clone`, give knn in place of this one, or "
                "train a zero-shot model (-c any_to_any).",
                "reference",
            )
        (references := References(given, self.extractor)).warn_if_short()
        ratio = self.voice.settings.retrieval if retrieval is None else retrieval
        retrieve = (
            Retrieval([(torch.from_numpy(references.content_frames()), 1)], ratio, self._moments) if ratio else None
        )
        vector, corrections = references.vector(self._speaker_encoder), []
        if can_correct(self.voice):
            speech = zip(references.features, map(torch.from_numpy, references.mels()), strict=True)
            clock = self.extractor.spectrum.clock
            target = reconstructed(speech, partial(decoded_mel, self.voice, 0, vector), clock)
            corrections.append((ResidualCorrection(target, clock, FOR_REFERENCES, self._moments), 1.0))
        return self.synthesizer(0, vector, references.pitch_range, retrieve, corrections)

    def synthesizer(
        self,
        speaker: int,
        vector: np.ndarray | None,
        pitch: PitchRange | None,
        retrieve: Retrieval | None = None,
        corrections: Sequence[tuple[ResidualCorrection, float]] = (),
    ) -> Synthesizer:
        """Set the voice to the index `speaker`, or to the embedding `vector`. Each correction has its weight."""
        voice, is_free = self.voice, self.voice.trainer.decides_length

        def synthesize(features: FrameFeatures) -> np.ndarray:
            if retrieve is not None:
                features = replace(features, content=retrieve(torch.from_numpy(features.content)).numpy())
            batch = batch_for(voice, speaker, vector, features)
            if not corrections:
                return voice.speak(batch, freely=is_free)
            decoded = voice.synthesize(batch)[0].cpu()
            return voice.to_wave(
                sum((share * one(features, decoded) for one, share in corrections), decoded)[None], batch
            )

        has_learnt_pitch = voice.trainer.output == "mel" and self.follows_pitch
        return Synthesizer(self.extractor, synthesize, pitch, self.rate, is_free, has_learnt_pitch)

    def _frames_of(self, speaker: int) -> tuple[Tensor, ResidualCorrection | None]:
        """Return the speaker's content frames (N, D) and residual correction, which takes seconds the first time."""
        if speaker not in self._retrievable:
            frames = SpeakerFrames(self.voice, speaker, self._find_frames(), self._origin)
            self._retrievable[speaker] = frames.for_retrieval()
        return self._retrievable[speaker]

    @cached_property
    def _speaker_encoder(self) -> SpeakerEncoder:
        return self.voice.settings.speaker.build(self.voice.device)


def blend_of(voice: Voice, speakers: Speakers | None) -> tuple[dict[int, float], PitchRange | None]:
    """Map the index of each speaker in the target to a share, which add up to 1. Also return the target's F0 range."""
    named = speakers.items() if isinstance(speakers, Mapping) else [(speakers, 1.0)]
    weights = {voice.speaker_index(name): weight for name, weight in named}
    if not all(isinstance(one, Real) and 0 <= one < math.inf for one in weights.values()) or not any(weights.values()):
        raise TimbrelError(
            "A blend needs weights of 0 or more, not all 0.", "Write: --speaker anna=3 --speaker ben=1", "speaker"
        )
    shares = {index: weight / sum(weights.values()) for index, weight in weights.items() if weight}
    return shares, PitchRange.blend([(voice.statistics.pitch_ranges[index], share) for index, share in shares.items()])


def copy_synthesis(audio: Audio, settings: ModelSettings, vocoder: Vocoder) -> Audio:
    """Pass audio through the mel spectrogram and the vocoder alone, and keep its length and level."""
    spectrum = settings.spectrum
    features = extract(audio, {"mel": MelExtractor(spectrum), "prosody": settings.prosody.build(spectrum)})
    wave = vocoder(torch.from_numpy(features["mel"]), F0.of(features["prosody"]))
    return Audio(wave.numpy()[: audio.length_at(spectrum.sample_rate)], spectrum.sample_rate).at_level(audio.level())
