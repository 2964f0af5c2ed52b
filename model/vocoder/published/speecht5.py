"""SpeechT5's HiFi-GAN, as the transformers library saves it."""

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn

from model.vocoder.published.hifigan import HifiGan
from model.vocoder.published.upsampling import SIZE_KEYS, UpsamplingArchitecture
from util.config.settings import Fraction

# Its config does not state the mel settings. These are those of SpeechT5's feature extractor.
_SPECTRUM = {
    "sample_rate": 16000,
    "hop_length": 256,
    "win_length": 1024,
    "n_fft": 1024,
    "n_mels": 80,
    "fmin": 80,
    "fmax": 7600,
    "log_floor": 1e-10,
    "convention": "speecht5",
}


class SpeechT5Architecture(UpsamplingArchitecture):
    weight_files = ("model.safetensors", "pytorch_model.bin")

    type: Literal["speecht5_hifigan"] = "speecht5_hifigan"
    leaky_relu_slope: Fraction
    normalize_before: bool

    @classmethod
    def fields_from(cls, config: dict[str, Any]) -> dict[str, Any]:
        for theirs, ours in ("sampling_rate", "sample_rate"), ("model_in_dim", "n_mels"):
            if config[theirs] != _SPECTRUM[ours]:
                raise ValueError(f"its {theirs} is not SpeechT5's {_SPECTRUM[ours]}, so its mel settings are unknown.")
        keys = (*SIZE_KEYS, "leaky_relu_slope", "normalize_before")
        return {"spectrum": _SPECTRUM, **{key: config[key] for key in keys}}

    def build(self) -> nn.Module:
        return _SpeechT5HifiGan(self)

    def adopt(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name.replace("upsampler.", "ups."): weight for name, weight in weights.items()}


class _SpeechT5HifiGan(HifiGan):
    """It was trained on logarithms to base 10, standardised band by band."""

    mean: Tensor
    scale: Tensor

    def __init__(self, sizes: SpeechT5Architecture) -> None:
        super().__init__(sizes, sizes.leaky_relu_slope)
        self.standardises = sizes.normalize_before
        self.register_buffer("mean", torch.zeros(sizes.spectrum.n_mels))
        self.register_buffer("scale", torch.ones(sizes.spectrum.n_mels))

    def forward(self, log_mel: Tensor) -> Tensor:
        log10_mel = log_mel / math.log(10)
        return super().forward((log10_mel - self.mean) / self.scale if self.standardises else log10_mel)
