"""Running feature extractors, and the two extractors that need no model: the waveform and the mel spectrogram."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from dataset.perturbation import PerturbationSettings, PerturbedContent, copy_name
from util.audio.core import SPEECH_LEVEL, Audio
from util.audio.features import WAVE_SCALE, Batching, ContentEncoder, Extractor
from util.audio.spectrum import Spectrogram, Spectrum

# Raise this when decoding or levelling changes: it is part of every cache key.
FRONT_END_VERSION = 2


@dataclass(frozen=True)
class Extractors:
    content: ContentEncoder
    prosody: Extractor
    spectrum: Spectrum
    speaker: Extractor | None = None
    perturbation: PerturbationSettings | None = None
    live_content: ContentEncoder | None = None  # with the frames and channels of `content`

    @cached_property
    def by_name(self) -> dict[str, Extractor]:
        mel, wave = MelExtractor(self.spectrum), WaveExtractor(self.spectrum.sample_rate)
        optional = {"speaker": self.speaker} if self.speaker else {}
        always: dict[str, Extractor] = {"content": self.content, "prosody": self.prosody, "mel": mel, "wave": wave}
        return {**always, **optional, **self._copies()}

    def _copies(self) -> dict[str, Extractor]:
        """Return the extractors whose frames may stand for the content in training."""
        live: dict[str, Extractor] = {"contentlive": self.live_content} if self.live_content else {}
        if (settings := self.perturbation) is None:
            return live
        return {copy_name(n): PerturbedContent(self.content, settings, n) for n in range(settings.copies)} | live

    def bytes_per_second(self) -> dict[str, float]:
        frames = 1 / self.spectrum.clock.period
        return {
            **dict.fromkeys(["content", *self._copies()], 2 * self.content.dim / self.content.clock.period),
            "prosody": 4 * 3 * frames,
            "mel": 4 * self.spectrum.n_mels * frames,
            "wave": 2 * self.spectrum.sample_rate,
            "speaker": 0,  # one small vector, whatever the length
        }


def extract(audio: Audio, extractors: Mapping[str, Extractor]) -> dict[str, np.ndarray]:
    """Extract the features of one recording. It is brought to the standard level, so its gain does not matter."""
    return extract_each([audio], extractors)[0]


def extract_each(audios: Sequence[Audio], extractors: Mapping[str, Extractor]) -> list[dict[str, np.ndarray]]:
    levelled = [audio.at_level(SPEECH_LEVEL) for audio in audios]
    features = {
        name: extractor.together(levelled) if isinstance(extractor, Batching) else list(map(extractor, levelled))
        for name, extractor in extractors.items()
    }
    return [{name: values[index] for name, values in features.items()} for index in range(len(audios))]


@dataclass(frozen=True)
class WaveExtractor:
    """Extracts samples (N,) as int16, which are stored raw so that a slice can be read without decoding a file."""

    sample_rate: int

    @property
    def identity(self) -> Mapping[str, Any]:
        return {"version": 1, "sample_rate": self.sample_rate}

    def __call__(self, audio: Audio) -> np.ndarray:
        scaled = np.rint(audio.at_rate(self.sample_rate) * WAVE_SCALE)
        return np.clip(scaled, -WAVE_SCALE, WAVE_SCALE - 1).astype(np.int16)


class MelExtractor:
    """Extracts log-mel frames (T, n_mels)."""

    def __init__(self, spectrum: Spectrum) -> None:
        self.identity = {"version": 1, **spectrum.model_dump()}
        self._spectrogram = Spectrogram(spectrum)

    def __call__(self, audio: Audio) -> np.ndarray:
        wave = torch.from_numpy(audio.at_rate(self._spectrogram.spectrum.sample_rate))
        return self._spectrogram.log_mel(wave[None])[0].numpy()
