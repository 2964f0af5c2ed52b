"""Content as a hidden layer of Whisper's encoder."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from util.audio.core import RATE

STRIDE = 320  # samples a frame
WINDOW_FRAMES = 1500  # it takes nothing but 30 seconds
_FFT = 400


def batch_encoder(encoder: Any) -> Callable[[Sequence[np.ndarray]], Tensor]:
    """From B waves of at most a window, padded with silence, to the output (B, WINDOW_FRAMES, dim) of `encoder`."""
    from transformers import WhisperFeatureExtractor

    front_end = WhisperFeatureExtractor(encoder.config.num_mel_bins)

    @torch.inference_mode()
    def run_encoder(waves: Sequence[np.ndarray]) -> Tensor:
        mel = front_end(list(waves), sampling_rate=RATE, return_tensors="pt").input_features
        return encoder(mel.to(encoder.device)).last_hidden_state

    return run_encoder


class UnpaddedLayers:
    """The same encoder on a clip's own length, with its position table cut to fit. Padding is most of the work."""

    def __init__(self, encoder: Any, in_bfloat16: bool) -> None:
        from transformers.audio_utils import mel_filter_bank

        bank = mel_filter_bank(_FFT // 2 + 1, encoder.config.num_mel_bins, 0, RATE / 2, RATE, "slaney", "slaney")
        self._filters = torch.tensor(bank.T, dtype=torch.float32, device=encoder.device)
        self._encoder, self._in_bfloat16 = encoder, in_bfloat16
        for layer in encoder.layers.modules() if in_bfloat16 else ():
            if isinstance(layer, torch.nn.Linear):  # once, where autocast would do it for every clip
                layer.bfloat16()

    def __call__(self, wave: np.ndarray) -> Tensor:
        """Samples (N,) at 16 kHz, of at most a window, to the last layer's output (N // STRIDE + 1, dim)."""
        encoder, samples = self._encoder, torch.from_numpy(wave).to(self._filters.device)
        window = torch.hann_window(_FFT, device=samples.device)
        spectrum = torch.stft(samples, _FFT, STRIDE // 2, window=window, pad_mode="constant", return_complex=True)
        log_mel = (self._filters @ spectrum.abs().square()).clamp_min(1e-10).log10()
        log_mel = (log_mel.maximum(log_mel.max() - 8) + 4) / 4
        gelu = torch.nn.functional.gelu
        hidden = gelu(encoder.conv2(gelu(encoder.conv1(log_mel[None])))).mT
        positions = encoder.embed_positions.weight[: hidden.size(1)]
        hidden = hidden + positions
        with torch.autocast(samples.device.type, torch.bfloat16, enabled=self._in_bfloat16):
            for layer in encoder.layers:
                hidden = layer(hidden, None)
        # The residual path still carries the positions, which say nothing of the speech.
        return hidden[0].float() - positions
