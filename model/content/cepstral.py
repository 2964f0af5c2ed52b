"""A content encoder without weights, for tests and offline use. It keeps more of the speaker than a trained one."""

from typing import Literal, Self

import numpy as np
import torch
from pydantic import Field
from torchaudio.functional import create_dct

from util.audio.core import Audio
from util.audio.spectrum import Spectrogram, Spectrum
from util.config.settings import Settings

_ANALYSIS = Spectrum(sample_rate=16000, hop_length=320, win_length=640, n_fft=1024, n_mels=40, log_floor=1e-4)


class CepstralSettings(Settings):
    type: Literal["cepstral"] = "cepstral"
    coefficients: int = Field(default=20, ge=2, le=_ANALYSIS.n_mels)

    def pinned(self) -> Self:
        return self

    def build(self, device: torch.device) -> "CepstralEncoder":
        return CepstralEncoder(self)


class CepstralEncoder:
    """Extracts mel cepstra (U, coefficients) at 50 Hz, standardised over the recording to drop its mean timbre."""

    def __init__(self, settings: CepstralSettings) -> None:
        self.identity = {"version": 1, **settings.model_dump()}
        self.dim = settings.coefficients
        self.clock = _ANALYSIS.clock
        self._spectrogram = Spectrogram(_ANALYSIS)
        self._cosines = create_dct(settings.coefficients, _ANALYSIS.n_mels, "ortho")

    def __call__(self, audio: Audio) -> np.ndarray:
        wave = torch.from_numpy(audio.at_rate(_ANALYSIS.sample_rate))
        cepstra = self._spectrogram.log_mel(wave[None])[0] @ self._cosines
        deviation, mean = torch.std_mean(cepstra, dim=0, correction=0)
        return ((cepstra - mean) / deviation.clamp_min(0.1)).half().numpy()
