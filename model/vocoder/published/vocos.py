"""Vocos (Siuzdak, 2024): ConvNeXt blocks at the frame rate predict a complex spectrogram."""

import re
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import gelu

from model.vocoder.architecture import PublishedArchitecture, Width
from util.audio.spectrum import Spectrum, overlap_add
from util.config.parsing import shortened

# For each part of the config: the one class that is known, its arguments' defaults, and its other arguments.
_PARTS: dict[str, tuple[str, dict[str, Any], tuple[str, ...]]] = {
    "feature_extractor": (
        "MelSpectrogramFeatures",
        {"sample_rate": 24000, "n_fft": 1024, "hop_length": 256, "n_mels": 100, "padding": "center"},
        (),
    ),
    "backbone": (
        "VocosBackbone",
        {"layer_scale_init_value": None, "adanorm_num_embeddings": None},
        ("input_channels", "dim", "intermediate_dim", "num_layers"),
    ),
    "head": ("ISTFTHead", {"padding": "same"}, ("dim", "n_fft", "hop_length")),
}
_STORED_FILTERS = "feature_extractor.mel_spec.mel_scale.fb"
_STORED_WINDOWS = ("feature_extractor.mel_spec.spectrogram.window", "head.istft.window")
_NORM_EPSILON = 1e-6
_LARGEST_MAGNITUDE = 100.0
_LEAST_COVER = 0.1  # of a sample by the squared windows; only a last half frame at a hop near n_fft / 2 has less


class VocosArchitecture(PublishedArchitecture):
    weight_files = ("model.safetensors", "pytorch_model.bin")

    type: Literal["vocos"] = "vocos"
    dim: Width
    intermediate_dim: Width
    num_layers: Annotated[int, Field(ge=1, le=64)]

    @classmethod
    def fields_from(cls, config: dict[str, Any]) -> dict[str, Any]:
        mel, backbone, head = (_arguments(config[part], part) for part in _PARTS)
        for key in "n_fft", "hop_length", "padding":
            if head[key] != mel[key]:
                raise ValueError(f"its head and its feature_extractor differ in {key}.")
        if (padding := mel.pop("padding")) not in ("center", "same"):
            raise ValueError("its padding is neither center nor same.")
        convention = "vocos" if padding == "center" else "vocos_same"
        return {
            "spectrum": {**mel, "win_length": mel["n_fft"], "log_floor": 1e-7, "convention": convention},
            **{key: backbone[key] for key in ("dim", "intermediate_dim", "num_layers")},
        }

    def rough_weight_count(self) -> int:
        return self.dim * (2 * self.intermediate_dim * self.num_layers + 7 * self.spectrum.n_mels + self.spectrum.n_fft)

    def build(self) -> nn.Module:
        return _Vocos(self)

    def adopt(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        # The makers' code takes the filters and windows from this file, whatever the config says.
        window = torch.hann_window(self.spectrum.n_fft)
        implied = {_STORED_FILTERS: self.spectrum.mel_filters(), **dict.fromkeys(_STORED_WINDOWS, window)}
        for name, ours in implied.items():
            theirs = weights.get(name, ours)
            if theirs.shape != ours.shape or not torch.allclose(theirs.float(), ours, atol=0.01):
                raise ValueError(f"{name} shows that they were trained on other mel settings.")
        return {re.sub(r"^(backbone|head)\.", "", name): one for name, one in weights.items() if name not in implied}


def _arguments(section: Any, part: str) -> dict[str, Any]:
    """Return the arguments of one part of the config. The class that it names is only compared, never imported."""
    known_class, defaults, required = _PARTS[part]
    if not isinstance(section, dict) or not isinstance(given := section.get("init_args", {}), dict):
        raise ValueError(f"its {part} is no section with a class_path and init_args.")
    if (named := str(section["class_path"]).rpartition(".")[2]) != known_class:
        raise ValueError(f"its {part} is {shortened(named)}, and only {known_class} is supported.")
    if unknown := sorted(given.keys() - {*defaults, *required}):
        raise ValueError(f"its {part} has the argument {shortened(unknown[0])}, which Vocos's own code does not take.")
    return {**defaults, **given}


class _Vocos(nn.Module):
    """Vocos's network. Its layers have the names of the makers' weights, which voice files store too."""

    def __init__(self, sizes: VocosArchitecture) -> None:
        super().__init__()
        self.spectrum = sizes.spectrum
        self.embed = nn.Conv1d(sizes.spectrum.n_mels, sizes.dim, 7, padding=3)
        self.norm = nn.LayerNorm(sizes.dim, _NORM_EPSILON)
        self.convnext = nn.Sequential(*(_Block(sizes.dim, sizes.intermediate_dim) for _ in range(sizes.num_layers)))
        self.final_layer_norm = nn.LayerNorm(sizes.dim, _NORM_EPSILON)
        self.out = nn.Linear(sizes.dim, 2 * sizes.spectrum.bins)

    def forward(self, log_mel: Tensor) -> Tensor:
        """Turn frames (B, T, n_mels) into samples (B, T * hop_length)."""
        frames = self.convnext(self.norm(self.embed(log_mel.mT).mT))
        log_magnitude, phase = self.out(self.final_layer_norm(frames)).float().chunk(2, dim=2)
        return _inverse_stft(torch.polar(log_magnitude.exp().clamp_max(_LARGEST_MAGNITUDE), phase), self.spectrum)


class _Block(nn.Module):
    """Vocos's ConvNeXt block over (B, T, width), which has a layer scale."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.dwconv = nn.Conv1d(width, width, 7, padding=3, groups=width)
        self.norm = nn.LayerNorm(width, _NORM_EPSILON)
        self.pwconv1, self.pwconv2 = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.gamma = nn.Parameter(torch.ones(width))

    def forward(self, frames: Tensor) -> Tensor:
        return frames + self.gamma * self.pwconv2(gelu(self.pwconv1(self.norm(self.dwconv(frames.mT).mT))))


def _inverse_stft(frames: Tensor, spectrum: Spectrum) -> Tensor:
    """Turn complex (B, T, bins) into samples (B, T * hop_length). torch.istft cannot start at a shifted frame."""
    count, size, hop = frames.size(1), spectrum.n_fft, spectrum.hop_length
    window, start = torch.hann_window(size, device=frames.device), size // 2 - spectrum.first_centre
    wave, cover = (
        overlap_add(one, hop)[:, start : start + count * hop]
        for one in (torch.fft.irfft(frames, size) * window, window.square().expand(1, count, size))
    )
    return wave / cover.clamp_min(_LEAST_COVER)
