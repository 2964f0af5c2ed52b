"""Content as the last layer of a wav2vec 2.0, HuBERT or WavLM network, for several recordings at once."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from decoder.layers.convolution import convolve

_ROWS_IN_CACHE = 1024


class Wav2Vec2Layers:
    def __init__(self, network: Any, in_bfloat16: bool) -> None:
        """Wrap a `network` of transformers that is built only up to the wanted layer.

        `in_bfloat16` is for the products alone: the samples, the norms and the sum over the layers stay in float32.
        """
        self.network, encoder = network, network.encoder
        if network.config.do_stable_layer_norm:
            encoder.layer_norm = nn.Identity()  # it belongs after the top layer, not after ours
        if parametrize.is_parametrized(conv := encoder.pos_conv_embed.conv):
            parametrize.remove_parametrizations(conv, "weight")  # or each call would work it out anew
        self._takes_padding = not getattr(network.config, "conv_pos_batch_norm", False)
        self._in_bfloat16, first = in_bfloat16, network.feature_extractor.conv_layers[0].conv
        for module in network.modules():
            if in_bfloat16 and isinstance(module, nn.Linear | nn.Conv1d) and module is not first:
                module.bfloat16()
            if isinstance(module, nn.Conv1d):
                module.weight.data = module.weight.data.mT.contiguous().mT  # as `convolve` would at every call

    def __call__(self, waves: Sequence[Tensor]) -> list[Tensor]:
        """Map each standardised wave (N,) to the frames (U, dim) that it would give alone."""
        # The convolutions take one at a time, since their norm reaches over all of a recording.
        frames = [self._projected(wave) for wave in waves]
        with self._precision():
            return self._encoded(frames)

    def _encoded(self, frames: Sequence[Tensor]) -> list[Tensor]:
        if len(frames) == 1 or not self._takes_padding:
            return [self.network.encoder(one[None])[0][0] for one in frames]
        mask = nn.utils.rnn.pad_sequence([one.new_ones(len(one), dtype=torch.bool) for one in frames], batch_first=True)
        hidden = self.network.encoder(nn.utils.rnn.pad_sequence(list(frames), batch_first=True), attention_mask=mask)[0]
        return [row[: len(one)] for row, one in zip(hidden, frames, strict=True)]

    def _projected(self, wave: Tensor) -> Tensor:
        """Run the network's convolutions and projection, with time before the channels since that is quicker."""
        first, *others = self.network.feature_extractor.conv_layers
        frames = _first_layer(first, wave, others[0].conv.weight.dtype if others else wave.dtype)[None]
        with self._precision():
            for layer in others:
                frames = layer.activation(getattr(layer, "layer_norm", nn.Identity())(convolve(layer.conv, frames)))
            projected = self.network.feature_projection(frames.float())
        return (projected[0] if isinstance(projected, tuple) else projected)[0].float()  # HuBERT's gives no tuple

    def _precision(self) -> torch.autocast:
        return torch.autocast("cpu", torch.bfloat16, enabled=self._in_bfloat16)


def _first_layer(layer: Any, wave: Tensor, precision: torch.dtype) -> Tensor:
    """Run the first convolution from samples (N,) to (T, channels), with few passes over its very large output."""
    conv, norm = layer.conv, layer.layer_norm
    patches, weight, bias = wave.unfold(0, conv.kernel_size[0], conv.stride[0]), conv.weight[:, 0], conv.bias
    if isinstance(norm, nn.GroupNorm):
        # Each channel's mean and variance over time follow from those of the few samples under the kernel.
        patches = patches - patches.mean(dim=0)
        exact, covariance = weight.double(), patches.double().T @ patches.double() / len(patches)
        gain = norm.weight * (((exact @ covariance) * exact).sum(dim=1) + norm.eps).rsqrt().float()
        weight, bias, norm = weight * gain[:, None], norm.bias, nn.Identity()
    frames = torch.empty(len(patches), len(weight), dtype=precision, device=wave.device)
    rows = _ROWS_IN_CACHE if wave.device.type == "cpu" else len(patches)
    for some, output in zip(patches.split(rows), frames.split(rows), strict=True):
        output.copy_(layer.activation(norm(nn.functional.linear(some, weight, bias))))
    return frames
