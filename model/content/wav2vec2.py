"""Content as the last layer of a wav2vec 2.0, HuBERT or WavLM network, for several recordings at once."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize


class Wav2Vec2Layers:
    def __init__(self, network: Any) -> None:
        """`network` is transformers' own, built only up to the layer that is wanted."""
        self.network, encoder = network, network.encoder
        if network.config.do_stable_layer_norm:
            encoder.layer_norm = nn.Identity()  # it belongs after the top layer, not after ours
        if parametrize.is_parametrized(conv := encoder.pos_conv_embed.conv):
            parametrize.remove_parametrizations(conv, "weight")  # or each call would work it out anew
        self._takes_padding = not getattr(network.config, "conv_pos_batch_norm", False)

    def __call__(self, waves: Sequence[Tensor]) -> list[Tensor]:
        """Standardised samples (N,) to frames (U, dim), each as it would be alone."""
        # The convolutions take one at a time, since their norm reaches over all of a recording.
        frames = [self._projected(wave) for wave in waves]
        if len(frames) == 1 or not self._takes_padding:
            return [self.network.encoder(one[None])[0][0] for one in frames]
        mask = nn.utils.rnn.pad_sequence([one.new_ones(len(one), dtype=torch.bool) for one in frames], batch_first=True)
        hidden = self.network.encoder(nn.utils.rnn.pad_sequence(frames, batch_first=True), attention_mask=mask)[0]
        return [row[: len(one)] for row, one in zip(hidden, frames, strict=True)]

    def _projected(self, wave: Tensor) -> Tensor:
        projected = self.network.feature_projection(self.network.feature_extractor(wave[None]).transpose(1, 2))
        return (projected[0] if isinstance(projected, tuple) else projected)[0]  # HuBERT's gives no tuple
