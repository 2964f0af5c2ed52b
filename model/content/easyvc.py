"""Content as one of EasyVC's encoders gives it. Timbrel has the Whisper ones; the others come from a dump alone."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Literal, Self

import numpy as np
import torch

from model.content.whisper import STRIDE, WINDOW_FRAMES, batch_encoder
from util.audio.core import RATE, Audio
from util.audio.features import FrameClock
from util.config.settings import Settings
from util.errors import TimbrelError
from util.log import log
from util.pretrained import load_network

WIDTHS = {
    "conformer_ppg": 144,
    "vqwav2vec": 512,
    "hubert_soft": 256,
    "contentvec_100": 512,
    "contentvec_500": 512,
    "whisper_ppg_small": 768,
    "whisper_ppg_medium": 1024,
    "whisper_ppg_largev2": 1280,
}
WHISPERS = {
    "whisper_ppg_small": "openai/whisper-small",
    "whisper_ppg_medium": "openai/whisper-medium",
    "whisper_ppg_largev2": "openai/whisper-large-v2",
}
_HUBERT = "HuBERT: add content.type=huggingface content.name=facebook/hubert-base-ls960"
_RECOGNISER = "the last layer of a wav2vec 2.0 recogniser: add content.type=huggingface content.layer=12"
_WAV2VEC2 = "wav2vec 2.0: add content.type=huggingface"
_NEAREST = {"conformer_ppg": _RECOGNISER, "hubert_soft": _HUBERT, "contentvec_100": _HUBERT, "contentvec_500": _HUBERT}


def dumped_clock(period: float) -> FrameClock:
    """Return the timing of EasyVC's frames, each of which stands for the time up to the next."""
    return FrameClock(period, period / 2)


class EasyVCContentSettings(Settings):
    type: Literal["easyvc"] = "easyvc"
    name: str  # the feature's folder in the dump

    @property
    def is_computable(self) -> bool:
        return self.name in WHISPERS

    @property
    def nearest(self) -> str:
        return f"The nearest encoder on offer is {_NEAREST.get(self.name, _WAV2VEC2)}"

    def pinned(self) -> Self:
        return self

    def build(self, device: torch.device) -> "WhisperEncoder":
        if not self.is_computable:
            raise TimbrelError(
                f"Timbrel lacks the encoder {self.name}, and can only read what EasyVC has dumped with it. "
                f"For other audio, train with another. {self.nearest}"
            )
        return WhisperEncoder(self, device)


class WhisperEncoder:
    """Extracts the output (U, dim) of Whisper's encoder at 50 Hz, in windows that are padded to 30 seconds."""

    def __init__(self, settings: EasyVCContentSettings, device: torch.device) -> None:
        self._settings, self._device = settings, device
        self.identity = {"version": 1, **settings.model_dump()}
        self.dim = WIDTHS[settings.name]
        self.clock = dumped_clock(STRIDE / RATE)

    @torch.inference_mode()
    def __call__(self, audio: Audio) -> np.ndarray:
        wave, window = audio.at_rate(RATE), WINDOW_FRAMES * STRIDE
        outputs = [self._run_encoder([wave[start : start + window]])[0].cpu() for start in range(0, len(wave), window)]
        return torch.cat(outputs)[: max(1, len(wave) // STRIDE)].half().numpy()

    @cached_property
    def _run_encoder(self) -> Callable[[Sequence[np.ndarray]], torch.Tensor]:
        """The encoder, which is loaded on first use so that a complete dump never needs the weights."""
        name = WHISPERS[self._settings.name]
        log.info(f"Loading the content encoder {name}.")
        from transformers import WhisperModel

        advice = f"Reach the model hub once, or dump {self._settings.name} with EasyVC."
        return batch_encoder(load_network(WhisperModel, name, advice).encoder.to(self._device))
