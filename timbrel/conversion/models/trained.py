"""A trained voice, set to a target: one of its speakers, a blend of them, or the voice in some references."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from dataset.extractors import MelExtractor, extract
from decoder.source_filter.trainer import SourceFilterTrainer
from model.content.easyvc import EasyVCContentSettings
from model.settings import ModelSettings
from model.speaker.base import SpeakerEncoder
from model.stored import StoredVoice
from model.vocoder.base import F0, Vocoder
from timbrel.conversion.analysis.dumps import DumpExtractor
from timbrel.conversion.analysis.features import FeatureExtractor
from timbrel.conversion.models.references import References
from timbrel.conversion.models.retrieval import (
    FOR_MERGED_FRAMES,
    FOR_REFERENCES,
    FOR_SINGLE_FRAMES,
    ResidualCorrection,
    Retrieval,
    batch_for,
    can_correct,
    decoded_mel,
    reconstructed,
)
from timbrel.conversion.models.stored_frames import NoFramesError, SpeakerFrames
from timbrel.conversion.pipeline import FrameFeatures, Synthesizer
from util.audio.core import Audio
from util.audio.pitch import PitchRange
from util.errors import TimbrelError, name_few
from util.log import log

if TYPE_CHECKING:
    from timbrel.conversion.live.step import LiveStep

Speakers = str | Mapping[str, float]  # a name, or names with their weights
_EMPTY_LEVEL = 3e-5  # as the RMS of white noise: little more than the rounding to 16 bits
_USUAL_RATES, _TOP_SLACK = (16000, 24000), 1.1  # the top band of a mel spectrogram is wide


class TrainedModel:
    def __init__(self, stored: StoredVoice, device: torch.device) -> None:
        self._stored, self._device, self.voice = stored, device, stored.voice()
        self.voice.trainer.to(device)
        self.speakers, self._scale = stored.statistics.speakers, stored.statistics.of_content()
        self._retrievable: dict[int, tuple[Tensor, ResidualCorrection | None]] = {}
        self.extractor = _extractor_of(stored, device)
        # Loaded now, so that one that does not fit is refused before any conversion.
        vocoder = self.voice.vocoder if self.voice.trainer.output == "mel" else None
        self.follows_pitch = "pitch" in stored.settings.prosody_inputs or vocoder is None

    @cached_property
    def top_hz(self) -> float:
        """Up to where its training speech had sound."""
        spectrum, hz = self.extractor.spectrum, np.linspace(0, self.extractor.spectrum.top_hz, 97)
        levels = np.exp(self.voice.statistics.mel_mean) / spectrum.mel_of_noise().numpy()
        last = np.flatnonzero(levels > _EMPTY_LEVEL).max(initial=0)
        return float(hz[spectrum.band_at(hz) <= last + 1.5].max())

    @property
    def rate(self) -> int:
        """Of the output. The source-filter decoder's is the least that holds what its recordings had."""
        own = self.extractor.spectrum.sample_rate
        if not isinstance(self.voice.trainer, SourceFilterTrainer):
            return own
        return min(own, *(rate for rate in _USUAL_RATES if self.top_hz <= _TOP_SLACK * rate / 2), own)

    def as_speakers(self, speakers: Speakers | None, retrieval: float | None) -> Synthesizer:
        """Without a `retrieval`, the voice's own applies."""
        shares = self._shares(speakers)
        pitch = self._pitch_range(shares)
        vector = self.voice.blended(shares) if len(shares) > 1 else None
        synthesizer = partial(self.synthesizer, next(iter(shares)), vector, pitch)
        if not (ratio := self.voice.settings.retrieval if retrieval is None else retrieval):
            return synthesizer()
        try:
            kept = [(*self._kept(index), share) for index, share in shares.items()]
        except NoFramesError as error:
            if retrieval is not None:
                raise
            log.warning(f"{error} Going on without, which sounds less like the target.")
            return synthesizer()
        retrieve = Retrieval([(content, share) for content, _, share in kept], ratio, self._scale)
        return synthesizer(retrieve, [(adapt, ratio * share) for _, adapt, share in kept if adapt])

    @cached_property
    def live(self) -> "LiveStep":
        """The function that converts 20 ms. All streams of this voice share it."""
        from timbrel.conversion.live.step import LiveStep  # late: converting files needs no onnx

        return LiveStep(self.voice)

    def live_target(self, speakers: Speakers | None) -> tuple[np.ndarray, PitchRange | None]:
        """The embedding (1, dim) and the pitch range."""
        shares = self._shares(speakers)
        return self.voice.blended(shares)[None].astype(np.float32), self._pitch_range(shares)

    def _pitch_range(self, shares: Mapping[int, float]) -> PitchRange | None:
        return PitchRange.blend([(self.voice.statistics.pitch_ranges[index], share) for index, share in shares.items()])

    def check_takes_references(self) -> None:
        if not self.voice.settings.speaker.takes_references:
            raise TimbrelError(
                f"This voice knows only the speakers that it was trained on ({name_few(self.speakers)}), and takes no "
                "--reference. Name one with --speaker. For a new voice, give knn in place of this one, train on that "
                "voice's recordings (-c voice), or train a zero-shot model (-c any_to_any)."
            )

    def as_references(self, references: References, retrieval: float | None) -> Synthesizer:
        ratio = self.voice.settings.retrieval if retrieval is None else retrieval
        retrieve = (
            Retrieval([(torch.from_numpy(references.content_frames()), 1)], ratio, self._scale) if ratio else None
        )
        vector, corrections = references.vector(self._speaker_encoder), []
        if can_correct(self.voice):
            said = zip(references.features, map(torch.from_numpy, references.mels()), strict=True)
            clock = self.extractor.spectrum.clock
            target = reconstructed(said, partial(decoded_mel, self.voice, 0, vector), clock)
            corrections.append((ResidualCorrection(target, clock, FOR_REFERENCES, self._scale), 1.0))
        return self.synthesizer(0, vector, references.pitch_range, retrieve, corrections)

    def synthesizer(
        self,
        speaker: int,
        vector: np.ndarray | None,
        pitch: PitchRange | None,
        retrieve: Retrieval | None = None,
        corrections: Sequence[tuple[ResidualCorrection, float]] = (),
    ) -> Synthesizer:
        """A `vector` takes the place of the `speaker`. Each of `corrections` comes with its share."""
        voice, is_free = self.voice, self.voice.trainer.decides_length

        def synthesize(features: FrameFeatures) -> np.ndarray:
            if retrieve is not None:
                features = replace(features, content=retrieve(torch.from_numpy(features.content)).numpy())
            batch = batch_for(voice, speaker, vector, features)
            if features.sung is not None and features.sung.any() and isinstance(voice.trainer, SourceFilterTrainer):
                sung = torch.from_numpy(features.sung)[None].to(voice.device)
                with torch.no_grad():
                    return voice.to_wave(voice.trainer.synthesize(batch.to(voice.device), sung), batch)
            if not corrections:
                return voice.speak(batch, freely=is_free)
            decoded = voice.synthesize(batch)[0].cpu()
            return voice.to_wave(
                sum((share * one(features, decoded) for one, share in corrections), decoded)[None], batch
            )

        return Synthesizer(
            synthesize, pitch, is_free, has_learnt_pitch=voice.trainer.output == "mel" and self.follows_pitch
        )

    def _kept(self, speaker: int) -> tuple[Tensor, ResidualCorrection | None]:
        """The speaker's content frames (N, D), and what the decoder misses in them. That takes seconds, once."""
        if speaker not in self._retrievable:
            frames = SpeakerFrames(self._stored, self.voice, speaker)
            content, target = frames.for_retrieval()
            how, clock = FOR_MERGED_FRAMES if frames.is_merged else FOR_SINGLE_FRAMES, self.extractor.spectrum.clock
            self._retrievable[speaker] = content, target and ResidualCorrection(target, clock, how, self._scale)
        return self._retrievable[speaker]

    def _shares(self, speakers: Speakers | None) -> dict[int, float]:
        if not isinstance(speakers, Mapping):
            return {self.voice.speaker_index(speakers): 1.0}
        weights = {self.voice.speaker_index(name): weight for name, weight in speakers.items()}
        if not all(isinstance(one, Real) and 0 <= one < math.inf for one in weights.values()) or not any(
            weights.values()
        ):
            raise TimbrelError("A blend needs weights of 0 or more, not all 0: --speaker anna=3 --speaker ben=1.")
        return {index: weight / sum(weights.values()) for index, weight in weights.items() if weight}

    @cached_property
    def _speaker_encoder(self) -> SpeakerEncoder:
        return self.voice.settings.speaker.build(self._device)


def _extractor_of(stored: StoredVoice, device: torch.device) -> FeatureExtractor:
    settings, content_dim = stored.settings, stored.statistics.content_dim
    if isinstance(settings.content, EasyVCContentSettings):
        return DumpExtractor(settings, stored.config or {}, content_dim, device)
    return FeatureExtractor(settings, content_dim, device)


def copy_synthesis(audio: Audio, settings: ModelSettings, vocoder: Vocoder) -> Audio:
    """As long and as loud as it was."""
    spectrum = settings.spectrum
    features = extract(audio, {"mel": MelExtractor(spectrum), "prosody": settings.prosody.build(spectrum)})
    wave = vocoder(torch.from_numpy(features["mel"]), F0.of(features["prosody"]))
    return Audio(wave.numpy()[: audio.length_at(spectrum.sample_rate)], spectrum.sample_rate).at_level(audio.level())
