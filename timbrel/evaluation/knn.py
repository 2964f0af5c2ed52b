"""The untrained baseline, after kNN-VC: each frame becomes the mean of the target's frames of nearest content.

kNN-VC averages the matched features, for a vocoder that was trained on them. This averages their mel frames.
As in LinearVC, a linear map that is fitted to the references supplies the sounds that they lack.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from model.content.huggingface import HuggingFaceSettings
from model.settings import ModelSettings
from model.vocoder.base import Vocoder
from timbrel.conversion.analysis.features import FeatureExtractor, FrameFeatures
from timbrel.conversion.analysis.sources import AudioLike
from timbrel.conversion.models.references import References
from timbrel.conversion.models.retrieval import NearestRows, content_at_frames
from timbrel.conversion.synthesis import Synthesizer
from util.audio.features import ENERGY, PITCH, VOICED, FrameClock

_WAV2VEC2 = HuggingFaceSettings(layer=4)  # a decoder's deeper layer tells sounds apart too coarsely
_LINEAR_SHARE, _RIDGE = 0.45, 0.3  # more of the map keeps more words, and more of the source's voice
_ENVELOPE_BANDS = 7
_CONTEXT_SECONDS = 0.02  # frames are matched together with those so far before and after
_PRIOR_SECONDS = 1.0
_QUIETEST = -7.0  # ln RMS
_WEIGHTS = {"pitch": 0.4, "voicing": 0.28, "energy": 0.14}  # of an octave, a change and a neper, against unit content


class NearestModel:
    """kNN on the encoder and the vocoder of a trained voice, as a baseline for that voice."""

    def __init__(self, settings: ModelSettings, vocoder: Vocoder, device: torch.device) -> None:
        content = settings.content
        if isinstance(content, HuggingFaceSettings) and content.name == _WAV2VEC2.name:
            settings = settings.model_copy(update={"content": content.model_copy(update={"layer": _WAV2VEC2.layer})})
        self.extractor, self._vocoder = FeatureExtractor(settings, None, device), vocoder

    def as_references(self, given: Sequence[AudioLike]) -> Synthesizer:
        references, spectrum = References(given, self.extractor), self.extractor.spectrum
        nearest = NearestFrames(references.features, references.mels(), spectrum.clock)

        def synthesize(features: FrameFeatures) -> np.ndarray:
            return self._vocoder(nearest(features)).numpy()

        return Synthesizer(self.extractor, synthesize, references.pitch_range, spectrum.sample_rate)


class NearestFrames:
    """Predicts a log-mel spectrogram from the nearest frames of the references, and a linear map of the content."""

    def __init__(self, references: Sequence[FrameFeatures], mels: Sequence[np.ndarray], clock: FrameClock) -> None:
        """`mels` are the references' frames (T, n_mels) on `clock`. Only those that hold a voice are used."""
        self._clock = clock
        raw = torch.cat([self._content(one)[one.voice] for one in references])
        self._centre, self._deviation = raw.mean(dim=0), raw.std(dim=0, correction=0).clamp_min(1e-3)
        content = (raw - self._centre) / self._deviation
        keys = torch.cat([self._keys(one, self._centred(one, self._centre))[one.voice] for one in references])
        frames = torch.cat([torch.tensor(mel[one.voice]) for one, mel in zip(references, mels, strict=True)])
        gram = content.T @ content + _RIDGE * len(content) * torch.eye(content.size(1))
        self._map = _LINEAR_SHARE * torch.linalg.solve(gram, content.T @ _envelope(frames))
        self._nearest = NearestRows(keys, frames - content @ self._map)

    def __call__(self, source: FrameFeatures) -> Tensor:
        """Predict the log-mel (T, n_mels) of the source in the references' voice."""
        # The mean of a word or a held vowel is that sound, so the references' stands in until there is more.
        own, prior = self._content(source)[source.voice], _PRIOR_SECONDS / self._clock.period
        content = self._centred(source, (own.sum(dim=0) + prior * self._centre) / (len(own) + prior))
        return self._nearest(self._keys(source, content)) + content @ self._map

    def _centred(self, features: FrameFeatures, centre: Tensor) -> Tensor:
        """Standardise the content (T, D) about the speaker's mean, which holds much of their timbre and no words."""
        return (self._content(features) - centre) / self._deviation

    def _keys(self, features: FrameFeatures, centred: Tensor) -> Tensor:
        """Build the vectors (T, C) that frames are matched by: their content, their context and their prosody."""
        content = nn.functional.normalize(centred, dim=1)
        frames, reach = torch.arange(len(content)), round(_CONTEXT_SECONDS / self._clock.period)
        around = [content[(frames + step).clamp(0, len(content) - 1)] / 2 for step in (-reach, reach)]
        prosody = torch.tensor(features.prosody)
        sound = {
            "pitch": prosody[:, PITCH].log2(),
            "voicing": prosody[:, VOICED],
            "energy": prosody[:, ENERGY].clamp_min(_QUIETEST),
        }
        return torch.cat([content / 2**0.5, *around, *(_WEIGHTS[key] * sound[key][:, None] for key in sound)], dim=1)

    def _content(self, features: FrameFeatures) -> Tensor:
        return content_at_frames(features.content, features.clock, self._clock, len(features.prosody))


def _envelope(log_mel: Tensor) -> Tensor:
    """Smooth the harmonics out of a log-mel (T, n_mels), since the content cannot predict them."""
    window = torch.hann_window(_ENVELOPE_BANDS + 2, periodic=False)[1:-1]
    power = nn.functional.pad((2 * log_mel).double().exp(), (_ENVELOPE_BANDS // 2,) * 2, mode="replicate")
    return (power.unfold(1, _ENVELOPE_BANDS, 1) @ (window / window.sum()).double()).log().float() / 2
