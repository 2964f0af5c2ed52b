"""ECAPA-TDNN (Desplanques et al., 2020), from the weights that SpeechBrain publishes."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import ClassVar, Literal, Self

import numpy as np
import torch
from torch import Tensor, nn

from model.speaker.base import ROLE, BaseSpeakerSettings, SpeakerEncoder, SpeakerNetwork
from util.audio.core import RATE, Audio, to_16k
from util.errors import TimbrelError
from util.files import user_path
from util.hub import is_folder, model_file, pinned_place

_DILATIONS = {"blocks.1": 2, "blocks.2": 3, "blocks.3": 4}  # as published; the weights do not tell
_SCALE = 8  # the groups of channels in a Res2Net block
_VARIANCE_FLOOR = 1e-12

# Its hyperparams.yaml is never read: that format names Python code to run.
_ROLE = replace(ROLE, main_file="embedding_model.ckpt", suffixes=(".ckpt",))
_WINDOW, _HOP = 400, 160
_POWER_FLOOR, _RANGE_DB = 1e-10, 80.0
_LEAST_SAMPLES = RATE // 10  # the convolutions reflect a few frames at the ends
_MOST_BANDS = _WINDOW // 2


class EcapaNetwork:
    """Maps filterbank frames (B, bands, T) to embeddings (B, dim). Its stored weights give all its sizes."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self._weights = weights
        self.bands = weights["blocks.0.conv.conv.weight"].size(1)

    def __call__(self, frames: Tensor) -> Tensor:
        frames, stages = self._layer("blocks.0", frames), []
        for name, dilation in _DILATIONS.items():
            frames = self._block(name, frames, dilation)
            stages.append(frames)
        pooled = self._pool(self._layer("mfa", torch.cat(stages, dim=1)))
        return self._convolve("fc", self._normalise("asp_bn", pooled))[..., 0]

    def _block(self, name: str, frames: Tensor, dilation: int) -> Tensor:
        groups = list(self._layer(f"{name}.tdnn1", frames).chunk(_SCALE, dim=1))
        for number in range(1, _SCALE):  # the first passes as it is; from the third, each also takes the one before
            summed = groups[number] + groups[number - 1] if number > 1 else groups[number]
            groups[number] = self._layer(f"{name}.res2net_block.blocks.{number - 1}", summed, dilation)
        change = self._layer(f"{name}.tdnn2", torch.cat(groups, dim=1))
        squeezed = self._convolve(f"{name}.se_block.conv1", change.mean(dim=2, keepdim=True)).relu()
        return frames + change * self._convolve(f"{name}.se_block.conv2", squeezed).sigmoid()

    def _pool(self, frames: Tensor) -> Tensor:
        """Pool the frames into their attentive mean and deviation (B, 2 C, 1), with global context."""
        overall = _moments(frames, torch.full_like(frames, 1 / frames.size(2))).expand(-1, -1, frames.size(2))
        scores = self._convolve("asp.conv", self._layer("asp.tdnn", torch.cat([frames, overall], dim=1)).tanh())
        return _moments(frames, scores.softmax(dim=2))

    def _layer(self, name: str, frames: Tensor, dilation: int = 1) -> Tensor:
        return self._normalise(f"{name}.norm", self._convolve(f"{name}.conv", frames, dilation).relu())

    def _convolve(self, name: str, frames: Tensor, dilation: int = 1) -> Tensor:
        weight, bias = self._weights[f"{name}.conv.weight"], self._weights[f"{name}.conv.bias"]
        reach = dilation * (weight.size(2) // 2)
        padded = nn.functional.pad(frames, (reach, reach), mode="reflect") if reach else frames
        return nn.functional.conv1d(padded, weight, bias, dilation=dilation)

    def _normalise(self, name: str, frames: Tensor) -> Tensor:
        mean, variance, weight, bias = (
            self._weights[f"{name}.norm.{part}"] for part in ("running_mean", "running_var", "weight", "bias")
        )
        return nn.functional.batch_norm(frames, mean, variance, weight, bias)


def _moments(frames: Tensor, shares: Tensor) -> Tensor:
    mean = (shares * frames).sum(dim=2, keepdim=True)
    variance = (shares * (frames - mean).square()).sum(dim=2, keepdim=True)
    return torch.cat([mean, variance.clamp_min(_VARIANCE_FLOOR).sqrt()], dim=1)


class EcapaSettings(BaseSpeakerSettings):
    takes_references: ClassVar[bool] = True

    type: Literal["ecapa"] = "ecapa"
    name: str = "speechbrain/spkrec-ecapa-voxceleb"  # on the hub, or a folder
    revision: str | None = None

    def pinned(self) -> Self:
        if is_folder(self.name):
            model_file(self.name, None, _ROLE)  # a wrong folder is refused before any features are extracted
        return self.model_copy(update=pinned_place(self.name, self.revision, _ROLE))

    def build(self, device: torch.device) -> SpeakerEncoder:
        exact = self.pinned()
        assert exact.revision is not None
        identity = {"version": 1, "type": self.type, "revision": exact.revision}
        return SpeakerEncoder(identity, partial(Ecapa, exact.name, exact.revision, device))


def is_ecapa(name: str) -> bool:
    return (user_path(name) / _ROLE.main_file).is_file() if is_folder(name) else name.startswith("speechbrain/")


class Ecapa(SpeakerNetwork):
    def __init__(self, name: str, revision: str, device: torch.device) -> None:
        self.name, self.revision = name, revision
        path, self._device = model_file(name, revision, _ROLE), device
        try:
            weights = torch.load(path, map_location="cpu", weights_only=True)
            # A view can claim any size, and the first use would allocate it.
            if not all(tensor.is_contiguous() for tensor in weights.values()):
                raise ValueError("a weight is a view")
            self._network = EcapaNetwork({key: tensor.float().to(device) for key, tensor in weights.items()})
            if self._network.bands > _MOST_BANDS or "blocks.4.tdnn1.conv.conv.weight" in weights:
                raise ValueError("another architecture")
            self.embed(Audio(np.zeros(1, np.float32), RATE))  # uses every weight
        except Exception as error:  # a damaged archive can raise almost anything
            raise TimbrelError(
                f"{path} is damaged, or is no ECAPA-TDNN in the layout of {EcapaSettings().name}. "
                "Get it again, or choose another speaker.name."
            ) from error

    @torch.inference_mode()
    def embed(self, audio: Audio) -> np.ndarray:
        wave = to_16k(audio)
        frames = filterbank(torch.from_numpy(np.resize(wave, max(len(wave), _LEAST_SAMPLES))), self._network.bands)
        vector = self._network((frames - frames.mean(dim=1, keepdim=True))[None].to(self._device))[0]
        return torch.nn.functional.normalize(vector, dim=0).cpu().numpy()


def filterbank(wave: Tensor, bands: int) -> Tensor:
    """Return SpeechBrain's filterbank (bands, T) in dB, whose triangles are symmetric in Hz, for samples (N,)."""
    window = torch.hamming_window(_WINDOW)
    power = torch.stft(wave, _WINDOW, _HOP, window=window, pad_mode="constant", return_complex=True).abs().square()
    hz = 700 * torch.linspace(0, math.log1p(RATE / 2 / 700), bands + 2).expm1()[:-1, None]
    distance = (torch.linspace(0, RATE / 2, len(power)) - hz[1:]).abs() / hz.diff(dim=0)
    decibels = 10 * ((1 - distance).clamp_min(0) @ power).clamp_min(_POWER_FLOOR).log10()
    return decibels.clamp_min(decibels.max() - _RANGE_DB)
