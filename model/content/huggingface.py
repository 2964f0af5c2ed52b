"""Content as a hidden layer of a pretrained speech encoder of the wav2vec 2.0 family."""

import math
from functools import cached_property
from typing import Literal, Self

import numpy as np
import torch
from pydantic import PositiveInt
from torch import nn

from model.content.hub import OFFLINE_ADVICE, is_folder, pinned_place, read_model_config
from util.audio import Audio
from util.clock import FrameClock
from util.errors import TimbrelError
from util.log import log
from util.pretrained import load_network
from util.settings import Settings

_ARCHITECTURES = ("wav2vec2", "hubert", "wavlm")
_SAMPLE_RATE = 16000
# Attention costs the square of the length, so long audio goes in windows, each with context that is dropped.
_WINDOW_FRAMES = 1000
_CONTEXT_FRAMES = 100


class HuggingFaceSettings(Settings):
    type: Literal["huggingface"] = "huggingface"
    name: str = "facebook/wav2vec2-base-960h"  # on the hub, or a folder
    layer: PositiveInt = 8  # the output of this transformer layer, counted from 1
    revision: str | None = None

    def pinned(self) -> Self:
        """These settings with the exact weights named, so that a later upload cannot change a trained voice."""
        return self.model_copy(update=pinned_place(self.name, self.revision))

    def build(self, device: torch.device) -> "HuggingFaceEncoder":
        return HuggingFaceEncoder(self.pinned(), device)


class HuggingFaceEncoder:
    """Frames (U, dim), each standardised. Recordings go one at a time: padding would change their features."""

    def __init__(self, settings: HuggingFaceSettings, device: torch.device) -> None:
        self._settings, self._device = settings, device
        config = read_model_config(settings.name, settings.revision)
        if config.get("model_type") not in _ARCHITECTURES:
            raise TimbrelError(
                f"content.name: '{settings.name}' is a {config.get('model_type')} model. "
                f"Choose a speech encoder of one of these types: {', '.join(_ARCHITECTURES)}."
            )
        if settings.layer > config["num_hidden_layers"]:
            raise TimbrelError(f"content.layer: '{settings.name}' has layers 1 to {config['num_hidden_layers']} only.")
        strides, kernels = config["conv_stride"], config["conv_kernel"]
        self._stride = math.prod(strides)
        self._receptive_field = 1 + sum((kernel - 1) * math.prod(strides[:i]) for i, kernel in enumerate(kernels))
        self.identity = {"version": 1, "type": settings.type, "revision": settings.revision, "layer": settings.layer}
        self.dim: int = config["hidden_size"]
        self.clock = FrameClock(self._stride / _SAMPLE_RATE, (self._receptive_field - 1) / 2 / _SAMPLE_RATE)

    @torch.inference_mode()
    def __call__(self, audio: Audio) -> np.ndarray:
        wave = torch.from_numpy(audio.at_rate(_SAMPLE_RATE))
        wave = nn.functional.pad(wave, (0, max(0, self._receptive_field - len(wave))))
        frames = (len(wave) - self._receptive_field) // self._stride + 1
        content = np.empty((frames, self.dim), np.float16)
        for start in range(0, frames, _WINDOW_FRAMES):
            end = min(frames, start + _WINDOW_FRAMES)
            first = max(0, start - _CONTEXT_FRAMES)
            window = wave[first * self._stride : (end + _CONTEXT_FRAMES) * self._stride + self._receptive_field]
            hidden = self._network(_standardise(window.to(self._device))[None]).last_hidden_state[0]
            content[start:end] = _standardise(hidden[start - first : end - first]).cpu().numpy()
        return content

    @cached_property
    def _network(self) -> nn.Module:
        """Loaded on first use, so that a prepared corpus never pays for it. Layers above ours are not even built."""
        settings = self._settings
        log.info(f"Loading the content encoder {settings.name}, up to layer {settings.layer}.")
        from transformers import AutoModel

        revision = None if is_folder(settings.name) else settings.revision
        network = load_network(
            AutoModel, settings.name, OFFLINE_ADVICE, revision=revision, num_hidden_layers=settings.layer
        )
        if network.config.do_stable_layer_norm:
            network.encoder.layer_norm = nn.Identity()  # it belongs after the top layer, not after ours
        network.adapter = None
        return network.to(self._device)


def _standardise(values: torch.Tensor) -> torch.Tensor:
    return nn.functional.layer_norm(values, values.shape[-1:], eps=1e-7)
