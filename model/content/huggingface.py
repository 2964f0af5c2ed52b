"""Content as a hidden layer of a pretrained speech encoder: one of the wav2vec 2.0 family, or Whisper's."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from pydantic import PositiveInt
from safetensors import SafetensorError
from torch import Tensor, nn

from model.content import whisper
from model.content.wav2vec2 import Wav2Vec2Layers
from util.audio.core import RATE, Audio
from util.audio.features import FrameClock
from util.config.settings import Settings
from util.devices import cpu_has_bf16
from util.errors import TimbrelError
from util.hub import Role, is_folder, local_file, pinned_place, read_model_config
from util.log import log
from util.pretrained import load_network

_ROLE = Role(
    "content",
    "content encoder",
    "To train without the model hub, add the setting content.type=cepstral (no download, lower quality), "
    "or set content.name to a folder that holds the model. "
    "A voice that is already trained needs its own encoder: reach the hub once, or put that folder back.",
)
# Attention costs the square of the length, so long audio goes in windows, each with context that is dropped.
_WINDOW_FRAMES = 1000
_CONTEXT_FRAMES = 100
_LEAST_WIDTH_FOR_BFLOAT16 = 256  # a narrower network spends its time outside the products


class HuggingFaceSettings(Settings):
    type: Literal["huggingface"] = "huggingface"
    name: str = "facebook/wav2vec2-base-960h"  # on the hub, or a folder
    layer: PositiveInt = 8  # the output of this transformer layer, counted from 1
    revision: str | None = None
    float32: bool = False  # even on a CPU with native bfloat16

    def pinned(self) -> Self:
        """Name the exact weights in a copy of these settings, so that a later upload cannot change a trained voice."""
        return self.model_copy(update=pinned_place(self.name, self.revision, _ROLE))

    def build(self, device: torch.device) -> "HuggingFaceEncoder":
        exact = self.pinned()
        config = read_model_config(exact.name, exact.revision, _ROLE)
        if (kind := self._encoder_for(str(config.get("model_type")))) is None:
            raise TimbrelError(
                f"content.name: '{self.name}' is a {config.get('model_type')} model. "
                f"Choose a speech encoder of one of these types: {', '.join(_ENCODERS)}."
            )
        if self.layer > config[kind.layers_key]:
            raise TimbrelError(f"content.layer: '{self.name}' has layers 1 to {config[kind.layers_key]} only.")
        return kind(exact, config, device)

    def _encoder_for(self, model_type: str) -> "EncoderClass | None":
        return _ENCODERS.get(model_type)


class WhisperSettings(HuggingFaceSettings):
    """Runs Whisper's encoder at each clip's own length. The decoder standardises its channels by the training set."""

    type: Literal["whisper"] = "whisper"  # type: ignore[assignment]
    name: str = "openai/whisper-small"

    def _encoder_for(self, model_type: str) -> "EncoderClass | None":
        return _UnpaddedWhisperEncoder if model_type == "whisper" else _ENCODERS.get(model_type)


class _Window(NamedTuple):
    wave: np.ndarray
    lead: int  # frames of context before its own
    content: np.ndarray  # its part of the result


class HuggingFaceEncoder(ABC):
    """Extracts one layer's frames (U, dim) in overlapping windows, and by default standardises each frame."""

    layers_key: str  # in the model's config
    dim: int
    clock: FrameClock
    _stride: int
    _receptive_field: int
    _window_frames, _context_frames = _WINDOW_FRAMES, _CONTEXT_FRAMES

    def __init__(self, settings: HuggingFaceSettings, config: dict[str, Any], device: torch.device) -> None:
        self._settings, self._device = settings, device
        self.identity = {"version": 1, "type": settings.type, "revision": settings.revision, "layer": settings.layer}

    def __call__(self, audio: Audio) -> np.ndarray:
        return self.together([audio])[0]

    @torch.inference_mode()
    def together(self, audios: Sequence[Audio]) -> list[np.ndarray]:
        contents: list[np.ndarray] = []
        windows: list[_Window] = []
        for audio in audios:
            wave = audio.at_rate(RATE)
            wave = np.pad(wave, (0, max(0, self._receptive_field - len(wave))))
            contents.append(np.empty(((len(wave) - self._receptive_field) // self._stride + 1, self.dim), np.float16))
            windows += self._windows(wave, contents[-1])
        for first in range(0, len(windows), len(audios)):
            batch = windows[first : first + len(audios)]
            for window, hidden in zip(batch, self._hidden([one.wave for one in batch]), strict=True):
                window.content[:] = self._scaled(hidden[window.lead :][: len(window.content)]).half().cpu().numpy()
        return contents

    @property
    def _in_bfloat16(self) -> bool:
        is_quicker = self._device.type == "cpu" and cpu_has_bf16() and self.dim >= _LEAST_WIDTH_FOR_BFLOAT16
        return is_quicker and not self._settings.float32

    def _scaled(self, hidden: Tensor) -> Tensor:
        return _standardise(hidden)

    def _windows(self, wave: np.ndarray, content: np.ndarray) -> Iterator[_Window]:
        for start in range(0, len(content), self._window_frames):
            first, end = max(0, start - self._context_frames), min(len(content), start + self._window_frames)
            samples = wave[first * self._stride : (end + self._context_frames) * self._stride + self._receptive_field]
            yield _Window(samples, start - first, content[start:end])

    @abstractmethod
    def _hidden(self, waves: Sequence[np.ndarray]) -> Sequence[Tensor]:
        """Return the layer's output (U, dim) for each wave (N,). It may have more frames than the wave covers."""

    def _load(self, **changes: Any) -> Any:
        """Load the network up to the wanted layer. This waits for the first use, so a prepared corpus never pays."""
        settings = self._settings
        log.info(f"Loading the content encoder {settings.name}, up to layer {settings.layer}.")
        from transformers import AutoModel

        revision = None if is_folder(settings.name) else settings.revision
        changes[self.layers_key] = settings.layer
        return load_network(AutoModel, settings.name, _ROLE.offline_advice, revision=revision, **changes)


class _Wav2Vec2Encoder(HuggingFaceEncoder):
    layers_key = "num_hidden_layers"

    def __init__(self, settings: HuggingFaceSettings, config: dict[str, Any], device: torch.device) -> None:
        super().__init__(settings, config, device)
        strides, kernels = config["conv_stride"], config["conv_kernel"]
        self._stride = math.prod(strides)
        self._receptive_field = 1 + sum((kernel - 1) * math.prod(strides[:i]) for i, kernel in enumerate(kernels))
        self.dim = config["hidden_size"]
        self.identity |= {"float32": True} if settings.float32 else {}
        self.clock = FrameClock(self._stride / RATE, (self._receptive_field - 1) / 2 / RATE)

    def _hidden(self, waves: Sequence[np.ndarray]) -> Sequence[Tensor]:
        return self._layers([_standardise(torch.from_numpy(wave).to(self._device)) for wave in waves])

    @cached_property
    def _layers(self) -> Wav2Vec2Layers:
        return Wav2Vec2Layers(self._load().to(self._device), self._in_bfloat16)


class _WhisperEncoder(HuggingFaceEncoder):
    layers_key = "encoder_layers"
    clock = FrameClock(whisper.STRIDE / RATE)
    _stride, _receptive_field = whisper.STRIDE, 1  # its frames are centred

    def __init__(self, settings: HuggingFaceSettings, config: dict[str, Any], device: torch.device) -> None:
        super().__init__(settings, config, device)
        self.dim, self._is_top = config["d_model"], settings.layer == config[self.layers_key]

    def _hidden(self, waves: Sequence[np.ndarray]) -> Sequence[Tensor]:
        return self._run_encoder(waves).unbind()

    @cached_property
    def _run_encoder(self) -> Callable[[Sequence[np.ndarray]], Tensor]:
        encoder = self._load(decoder_layers=0).encoder
        if not self._is_top:
            encoder.layer_norm = nn.Identity()
        return whisper.batch_encoder(encoder.to(self._device))


class _UnpaddedWhisperEncoder(_WhisperEncoder):
    _window_frames, _context_frames = 400, 40  # near the lengths that a decoder has trained on

    def __init__(self, settings: HuggingFaceSettings, config: dict[str, Any], device: torch.device) -> None:
        super().__init__(settings, config, device)
        self._heads = config["encoder_attention_heads"]
        self.identity |= {"version": 2, **({"float32": True} if settings.float32 else {})}

    def _hidden(self, waves: Sequence[np.ndarray]) -> Sequence[Tensor]:
        return list(map(self._layers, waves))

    def _scaled(self, hidden: Tensor) -> Tensor:
        return hidden

    @cached_property
    def _layers(self) -> whisper.UnpaddedLayers:
        settings, most = self._settings, self._window_frames + 2 * self._context_frames + 1
        if (path := local_file(settings.name, "model.safetensors", settings.revision)) is not None:
            with suppress(SafetensorError, KeyError):  # then transformers says what is wrong with it
                weights = whisper.read_encoder(path, settings.layer)
                return whisper.UnpaddedLayers(
                    weights, settings.layer, self._heads, self._in_bfloat16, most, self._device
                )
        weights = self._load(decoder_layers=0).encoder.state_dict()
        return whisper.UnpaddedLayers(weights, settings.layer, self._heads, self._in_bfloat16, most, self._device)


EncoderClass = type[HuggingFaceEncoder]
# ContentVec is a HuBERT.
_ENCODERS: dict[str, EncoderClass] = {
    **dict.fromkeys(("wav2vec2", "hubert", "wavlm"), _Wav2Vec2Encoder),
    "whisper": _WhisperEncoder,
}


def _standardise(values: Tensor) -> Tensor:
    return nn.functional.layer_norm(values, values.shape[-1:], eps=1e-7)
