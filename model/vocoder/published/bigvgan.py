"""BigVGAN (Lee et al., 2023), of either version: HiFi-GAN's generator with periodic activations."""

import re
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import conv1d, conv_transpose1d, pad

from model.vocoder.published.upsampling import Generator, UpsamplingArchitecture

_TAPS = 12
_RENAMINGS = {
    r"^(ups\.\d+)\.0\.": r"\1.",
    r"\.act\.": ".",
    r"\.upsample\.filter$": ".up_filter",
    r"\.downsample\.lowpass\.filter$": ".down_filter",
}


class BigVganArchitecture(UpsamplingArchitecture):
    weight_files = ("bigvgan_generator.pt",)

    type: Literal["bigvgan"] = "bigvgan"
    activation: Literal["snake", "snakebeta"]
    snake_logscale: bool
    use_bias_at_final: bool = True  # the first version's configs have neither of these
    use_tanh_at_final: bool = True

    @classmethod
    def fields_from(cls, config: dict[str, Any]) -> dict[str, Any]:
        return {
            **super().fields_from(config),
            **{key: config[key] for key in ("activation", "snake_logscale")},
            **{key: config[key] for key in ("use_bias_at_final", "use_tanh_at_final") if key in config},
        }

    def build(self) -> nn.Module:
        return Generator(
            self,
            before_stages=nn.Identity(),
            in_blocks=lambda width: _Snake(width, self),
            after_stages=lambda width: _Snake(width, self),
            limiter=nn.Tanh() if self.use_tanh_at_final else nn.Hardtanh(),
            has_final_bias=self.use_bias_at_final,
        )

    def adopt(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        for theirs, ours in _RENAMINGS.items():
            weights = {re.sub(theirs, ours, name): weight for name, weight in weights.items()}
        return weights


class _Snake(nn.Module):
    """x + sin²(alpha x) / beta over (B, C, samples), at twice the sample rate so that it does not alias.

    The two low-pass filters come with the weights.
    """

    up_filter: Tensor
    down_filter: Tensor

    def __init__(self, width: int, sizes: BigVganArchitecture) -> None:
        super().__init__()
        self.is_logarithmic = sizes.snake_logscale
        self.alpha = nn.Parameter(torch.ones(width))
        self.beta = nn.Parameter(torch.ones(width)) if sizes.activation == "snakebeta" else None
        for name in "up_filter", "down_filter":
            self.register_buffer(name, torch.full((1, 1, _TAPS), 1 / _TAPS))

    def forward(self, signal: Tensor) -> Tensor:
        alpha, beta = self.alpha[:, None], (self.alpha if self.beta is None else self.beta)[:, None]
        if self.is_logarithmic:
            alpha, beta = alpha.exp(), beta.exp()
        width, reach = signal.size(1), _TAPS // 2 - 1
        up, down = 2 * self.up_filter.expand(width, 1, _TAPS), self.down_filter.expand(width, 1, _TAPS)
        # Cut off at each end: the padding, now twice as long, and the filter's overhang.
        fast = conv_transpose1d(pad(signal, (reach, reach), "replicate"), up, stride=2, padding=3 * reach, groups=width)
        fast = fast + (alpha * fast).sin().square() / (beta + 1e-9)
        return conv1d(pad(fast, (reach, reach + 1), "replicate"), down, stride=2, groups=width)
