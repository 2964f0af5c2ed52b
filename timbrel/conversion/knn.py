"""Conversion without training, after kNN-VC: each frame becomes the mean of the target's frames of nearest content.

kNN-VC averages the matched features, for a vocoder that was trained on them. This averages their mel frames.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from dataset.extraction import MelExtractor, extract
from model.content.huggingface import HuggingFaceSettings
from model.settings import ModelSettings
from model.vocoder.base import Vocoder
from model.vocoder.neural import NeuralSettings, NeuralVocoder
from model.vocoder.settings import vocoder_named
from timbrel.conversion.analysis import Analyser
from timbrel.conversion.pipeline import Performer, Script
from timbrel.conversion.references import References
from timbrel.conversion.retrieval import nearest_mean
from timbrel.easyvc.dump import with_length
from util.clock import FrameClock
from util.errors import TimbrelError
from util.extractor import ENERGY, PITCH, VOICED, Features
from util.progress import with_progress

NAME = "knn"
_CONTENT = HuggingFaceSettings(layer=4)  # a decoder's deeper layer tells sounds apart too coarsely
_CONTEXT_SECONDS = 0.02  # frames are matched together with those so far before and after
_PRIOR_SECONDS = 1.0
_QUIETEST = -7.0  # ln RMS
_WEIGHTS = {"pitch": 0.4, "voicing": 0.28, "energy": 0.14}  # of an octave, a change and a neper, against unit content


class NearestModel:
    speakers: tuple[str, ...] = ()
    follows_pitch = False  # it prefers frames near the pitch, but has only the reference's own

    def __init__(self, settings: ModelSettings, vocoder: Vocoder, device: torch.device) -> None:
        self.analyser, self._vocoder = Analyser(settings, {}, None, device), vocoder
        self.top_hz = settings.spectrum.top_hz

    @classmethod
    def default(cls, vocoder: str | None, device: torch.device) -> Self:
        settings = ModelSettings(trainer="", content=_CONTENT)
        named = settings.vocoder if vocoder is None else vocoder_named(vocoder)
        if not isinstance(named, NeuralSettings):
            return cls(settings, named.build(settings.spectrum, device), device)
        spectrum = (stored := named.open()).architecture.spectrum
        return cls(settings.model_copy(update={"spectrum": spectrum}), NeuralVocoder(stored, spectrum, device), device)

    @classmethod
    def like(cls, settings: ModelSettings, vocoder: Vocoder, device: torch.device) -> Self:
        """With a voice's encoder. If that is the default one, this is `default` but for the vocoder."""
        content = settings.content
        if isinstance(content, HuggingFaceSettings) and content.name == _CONTENT.name:
            content = content.model_copy(update={"layer": _CONTENT.layer})
        return cls(settings.model_copy(update={"content": content}), vocoder, device)

    def as_speakers(self, speakers: object, retrieval: float) -> Performer:
        raise TimbrelError(f"{NAME} has no speakers. Give a minute or more of the target's speech with --reference.")

    def check_takes_references(self) -> None:
        """It takes nothing else."""

    def as_references(self, references: References, retrieval: float) -> Performer:
        if retrieval:
            raise TimbrelError(f"{NAME} is all retrieval already. Leave out --retrieval.")
        spectrum, heard = self.analyser.spectrum, []
        for one in with_progress(references.speech, "Hearing the reference", unit="piece"):
            (content, clock), prosody = one.outline.content_of(one.passage), one.passage.prosody
            mel = with_length(extract(one.passage.audio, {"mel": MelExtractor(spectrum)})["mel"], len(prosody))
            heard.append({"content": content, "prosody": prosody, "mel": mel, "kept": one.kept})
        nearest = NearestFrames(heard, clock, spectrum.clock)

        def speak(script: Script) -> np.ndarray:
            mel = nearest({"content": script.content, "prosody": script.prosody, "kept": script.voice})
            return self._vocoder(mel).numpy()

        return Performer(speak, references.pitch_range)


class NearestFrames:
    """Each recording has its "content" (U, D), its "prosody" (T, 3), and the frames (T,) that are "kept"."""

    def __init__(self, references: Sequence[Features], content_clock: FrameClock, mel_clock: FrameClock) -> None:
        """These have their "mel" too."""
        self._content_clock, self._mel_clock = content_clock, mel_clock
        self._centre = torch.cat([self._aligned(one)[one["kept"]] for one in references]).mean(dim=0)
        keys = torch.cat([self._keys(one, self._centre)[one["kept"]] for one in references])
        # With this last column, the greatest product is the least distance.
        self._pool = torch.cat([keys, -keys.square().sum(dim=1, keepdim=True) / 2], dim=1)
        self._mel = torch.cat([torch.tensor(one["mel"][one["kept"]]) for one in references])

    def __call__(self, source: Features) -> Tensor:
        """Log-mel (T, n_mels)."""
        # The mean of a word or a held vowel is that sound, so the references' stands in until there is more.
        own, prior = self._aligned(source)[source["kept"]], _PRIOR_SECONDS / self._mel_clock.period
        keys = self._keys(source, (own.sum(dim=0) + prior * self._centre) / (len(own) + prior))
        return nearest_mean(nn.functional.pad(keys, (0, 1), value=1), self._pool, self._mel)

    def _keys(self, features: Features, centre: Tensor) -> Tensor:
        """(T, C). `centre` is the speaker's mean content, which holds much of their timbre and none of the words."""
        content = nn.functional.normalize(self._aligned(features) - centre, dim=1)
        frames, reach = torch.arange(len(content)), round(_CONTEXT_SECONDS / self._mel_clock.period)
        around = [content[(frames + step).clamp(0, len(content) - 1)] / 2 for step in (-reach, reach)]
        prosody = torch.tensor(features["prosody"])
        sound = {
            "pitch": prosody[:, PITCH].log2(),
            "voicing": prosody[:, VOICED],
            "energy": prosody[:, ENERGY].clamp_min(_QUIETEST),
        }
        return torch.cat([content / 2**0.5, *around, *(_WEIGHTS[key] * sound[key][:, None] for key in sound)], dim=1)

    def _aligned(self, features: Features) -> Tensor:
        """The content (T, D) at the time of each mel frame."""
        content, times = features["content"], self._mel_clock.times(0, len(features["prosody"]))
        positions = self._content_clock.positions(times).clip(0, len(content) - 1)
        before, after = (torch.tensor(content[edge(positions).astype(int)]).float() for edge in (np.floor, np.ceil))
        return before.lerp(after, torch.tensor(positions % 1).float()[:, None])
