"""Content as a hidden layer of Whisper's encoder."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn import functional
from torchaudio.functional import melscale_fbanks

from util.audio.core import RATE

STRIDE = 320  # samples a frame
WINDOW_FRAMES = 1500  # the published encoder takes exactly 30 seconds
_FFT = 400


def batch_encoder(encoder: Any) -> Callable[[Sequence[np.ndarray]], Tensor]:
    """Return a function that pads B waves of up to 30 s with silence, and encodes them as (B, WINDOW_FRAMES, dim)."""
    from transformers import WhisperFeatureExtractor

    front_end = WhisperFeatureExtractor(encoder.config.num_mel_bins)

    @torch.inference_mode()
    def run_encoder(waves: Sequence[np.ndarray]) -> Tensor:
        mel = front_end(list(waves), sampling_rate=RATE, return_tensors="pt").input_features
        return encoder(mel.to(encoder.device)).last_hidden_state

    return run_encoder


def read_encoder(path: Path, layers: int) -> dict[str, Tensor]:
    """Read the weights of an encoder's first layers from a whole model's safetensors file."""
    with safe_open(path, "pt") as file:
        names = {name: re.fullmatch(r"(?:model\.)?encoder\.((?:layers\.(\d+)\.)?.+)", name) for name in file.keys()}  # noqa: SIM118
        return {own[1]: file.get_tensor(name) for name, own in names.items() if own and int(own[2] or 0) < layers}


class UnpaddedLayers:
    """Runs Whisper's encoder at a clip's own length, with its position table cut to fit, which saves most work.

    It is written out, since importing transformers takes longer than converting a sentence.
    """

    def __init__(
        self,
        weights: Mapping[str, Tensor],
        layers: int,
        heads: int,
        in_bfloat16: bool,
        most_frames: int,
        device: torch.device,
    ) -> None:
        self._layers, self._heads, self._in_bfloat16 = layers, heads, in_bfloat16
        self._weights = {
            name: one.to(device, torch.bfloat16 if in_bfloat16 and re.search(r"_proj|\.fc", name) else torch.float32)
            for name, one in weights.items()
        }
        bands = self._weights["conv1.weight"].size(1)
        self._filters = melscale_fbanks(_FFT // 2 + 1, 0, RATE / 2, bands, RATE, "slaney", "slaney").T.to(device)
        self._positions = self._weights["embed_positions.weight"][:most_frames]
        # What the layers make of the positions alone is half of the variance, and says nothing of the speech.
        self._of_positions = self._through_layers(torch.zeros_like(self._positions))

    def __call__(self, wave: np.ndarray) -> Tensor:
        """Map samples (N,) at 16 kHz, of at most `most_frames`, to the last layer's output (N // STRIDE + 1, dim)."""
        samples = torch.from_numpy(wave).to(self._filters.device)
        window = torch.hann_window(_FFT, device=samples.device)
        spectrum = torch.stft(samples, _FFT, STRIDE // 2, window=window, pad_mode="constant", return_complex=True)
        log_mel = (self._filters @ spectrum.abs().square()).clamp_min(1e-10).log10()
        frames = (log_mel.maximum(log_mel.max() - 8) + 4) / 4
        for stride in (1, 2):
            frames = functional.gelu(functional.conv1d(frames, *self._weight_and_bias(f"conv{stride}"), stride, 1))
        return self._through_layers(frames.T) - self._of_positions[: frames.size(1)]

    def _weight_and_bias(self, name: str) -> tuple[Tensor, Tensor | None]:
        return self._weights[f"{name}.weight"], self._weights.get(f"{name}.bias")

    def _through_layers(self, frames: Tensor) -> Tensor:
        """Add the positions to frames (U, dim), and run the transformer layers."""
        hidden = frames + self._positions[: len(frames)]
        with torch.autocast(frames.device.type, torch.bfloat16, enabled=self._in_bfloat16):
            for layer in (f"layers.{number}." for number in range(self._layers)):
                normed = functional.layer_norm(
                    hidden, hidden.shape[1:], *self._weight_and_bias(f"{layer}self_attn_layer_norm")
                )
                query, key, value = (
                    functional.linear(normed, *self._weight_and_bias(f"{layer}self_attn.{part}_proj"))
                    .unflatten(1, (self._heads, -1))
                    .transpose(0, 1)[None]
                    for part in "qkv"
                )
                attended = functional.scaled_dot_product_attention(query, key, value)[0].transpose(0, 1).flatten(1)
                hidden = hidden + functional.linear(attended, *self._weight_and_bias(f"{layer}self_attn.out_proj"))
                normed = functional.layer_norm(
                    hidden, hidden.shape[1:], *self._weight_and_bias(f"{layer}final_layer_norm")
                )
                expanded = functional.gelu(functional.linear(normed, *self._weight_and_bias(f"{layer}fc1")))
                hidden = hidden + functional.linear(expanded, *self._weight_and_bias(f"{layer}fc2"))
        return hidden
