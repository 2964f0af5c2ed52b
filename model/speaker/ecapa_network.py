"""ECAPA-TDNN (Desplanques et al., 2020), computed from weights under the names that SpeechBrain gives them."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

_DILATIONS = {"blocks.1": 2, "blocks.2": 3, "blocks.3": 4}  # as published; the weights do not tell
_SCALE = 8  # the groups of channels in a Res2Net block
_VARIANCE_FLOOR = 1e-12


class EcapaNetwork:
    """Filterbank frames (B, bands, T) to vectors (B, dim). It is never trained here, so the weights give every size."""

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
        for number in range(1, _SCALE):  # the first passes as it is; from the third, each also hears the one before
            heard = groups[number] + groups[number - 1] if number > 1 else groups[number]
            groups[number] = self._layer(f"{name}.res2net_block.blocks.{number - 1}", heard, dilation)
        change = self._layer(f"{name}.tdnn2", torch.cat(groups, dim=1))
        squeezed = self._convolve(f"{name}.se_block.conv1", change.mean(dim=2, keepdim=True)).relu()
        return frames + change * self._convolve(f"{name}.se_block.conv2", squeezed).sigmoid()

    def _pool(self, frames: Tensor) -> Tensor:
        """(B, 2 C, 1): mean and deviation under an attention that is told those of the whole recording."""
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
