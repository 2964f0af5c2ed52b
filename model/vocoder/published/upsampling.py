"""The generator that HiFi-GAN and BigVGAN share. Inside it, signals are (B, C, samples).

Layers have the names of the makers' weights. Voice files store these names, so they cannot change.
"""

import math
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator
from torch import Tensor, nn

from decoder.layers.convolution import Kernel
from model.vocoder.published.base import PublishedArchitecture, Width

_Size = Annotated[int, Field(ge=1, le=128)]
_Few = Field(min_length=1, max_length=8)
_Sizes = Annotated[tuple[_Size, ...], _Few]

Activation = Callable[[int], nn.Module]  # made for a number of channels

SIZE_KEYS = (
    "upsample_initial_channel",
    "upsample_rates",
    "upsample_kernel_sizes",
    "resblock_kernel_sizes",
    "resblock_dilation_sizes",
)
_SPECTRUM_KEYS = {
    "sample_rate": "sampling_rate",
    "hop_length": "hop_size",
    "win_length": "win_size",
    "n_fft": "n_fft",
    "n_mels": "num_mels",
    "fmin": "fmin",
    "fmax": "fmax",
}


class UpsamplingArchitecture(PublishedArchitecture):
    upsample_initial_channel: Width
    upsample_rates: _Sizes
    upsample_kernel_sizes: _Sizes
    resblock: Literal["1", "2"] = "1"  # the first has a plain convolution after each dilated one
    resblock_kernel_sizes: Annotated[tuple[Annotated[Kernel, Field(le=127)], ...], _Few]
    resblock_dilation_sizes: Annotated[tuple[_Sizes, ...], _Few]

    @model_validator(mode="after")
    def _check_stages(self) -> Self:
        rates, kernels = self.upsample_rates, self.upsample_kernel_sizes
        if len(rates) != len(kernels) or any(kernel < rate for rate, kernel in zip(rates, kernels, strict=True)):
            raise ValueError("upsample_kernel_sizes needs a size for each of upsample_rates, and none below its rate.")
        if (product := math.prod(rates)) != self.spectrum.hop_length:
            raise ValueError(f"upsample_rates multiply to {product}, but the hop is {self.spectrum.hop_length}.")
        if not self.widths[-1]:
            raise ValueError(f"upsample_initial_channel is too small to be halved {len(rates)} times.")
        if len(self.resblock_kernel_sizes) != len(self.resblock_dilation_sizes):
            raise ValueError("resblock_dilation_sizes needs a list for each of resblock_kernel_sizes.")
        return self

    @classmethod
    def fields_from(cls, config: dict[str, Any]) -> dict[str, Any]:
        spectrum = {ours: config[theirs] for ours, theirs in _SPECTRUM_KEYS.items()}
        return {
            "spectrum": {**spectrum, "log_floor": 1e-5, "convention": "hifigan"},
            "resblock": str(config["resblock"]),
            **{key: config[key] for key in SIZE_KEYS},
        }

    @property
    def widths(self) -> list[int]:
        """The channels after each stage."""
        return [self.upsample_initial_channel >> (stage + 1) for stage in range(len(self.upsample_rates))]

    def rough_weight_count(self) -> int:
        # It runs before the lists' lengths are checked.
        blocks = zip(self.resblock_kernel_sizes, self.resblock_dilation_sizes, strict=False)
        taps = sum(kernel * len(dilations) for kernel, dilations in blocks) * (2 if self.resblock == "1" else 1)
        stages = zip(self.widths, self.upsample_kernel_sizes, strict=False)
        return sum(width**2 * (2 * kernel + taps) for width, kernel in stages)


class Generator(nn.Module):
    """Each stage upsamples to half the channels, then averages residual blocks of several kernel sizes."""

    def __init__(
        self,
        sizes: UpsamplingArchitecture,
        *,
        before_stages: nn.Module,
        in_blocks: Activation,
        after_stages: Activation,
        limiter: nn.Module,
        has_final_bias: bool = True,
    ) -> None:
        super().__init__()
        self.hop_length, self.blocks_a_stage = sizes.spectrum.hop_length, len(sizes.resblock_kernel_sizes)
        self.conv_pre = _conv(sizes.spectrum.n_mels, sizes.upsample_initial_channel, 7)
        self.before_stages = before_stages
        self.ups, self.resblocks = nn.ModuleList(), nn.ModuleList()
        inputs = sizes.upsample_initial_channel
        for width, rate, kernel in zip(sizes.widths, sizes.upsample_rates, sizes.upsample_kernel_sizes, strict=True):
            self.ups.append(nn.ConvTranspose1d(inputs, width, kernel, rate, padding=(kernel - rate) // 2))
            for size, dilations in zip(sizes.resblock_kernel_sizes, sizes.resblock_dilation_sizes, strict=True):
                self.resblocks.append(_ResidualBlock(width, size, dilations, sizes.resblock == "1", in_blocks))
            inputs = width
        self.activation_post = after_stages(inputs)
        self.conv_post = _conv(inputs, 1, 7, bias=has_final_bias)
        self.limiter = limiter

    def forward(self, log_mel: Tensor) -> Tensor:
        """Frames (B, T, n_mels) to samples (B, T * hop_length)."""
        signal, count = self.conv_pre(log_mel.transpose(1, 2)), self.blocks_a_stage
        for stage, upsample in enumerate(self.ups):
            signal = upsample(self.before_stages(signal))
            signal = sum(self.resblocks[stage * count + block](signal) for block in range(count)) / count
        wave = self.limiter(self.conv_post(self.activation_post(signal)))
        # A stage whose kernel exceeds its rate by an odd number adds a sample at the end.
        return wave[:, 0, : log_mel.size(1) * self.hop_length]


class _ResidualBlock(nn.Module):
    def __init__(self, width: int, kernel: int, dilations: tuple[int, ...], is_paired: bool, make: Activation) -> None:
        super().__init__()
        dilated = nn.ModuleList(_conv(width, width, kernel, dilation) for dilation in dilations)
        self._steps: list[tuple[nn.Module, ...]]
        if is_paired:
            self.convs1, self.convs2 = dilated, nn.ModuleList(_conv(width, width, kernel) for _ in dilations)
            self._steps = list(zip(self.convs1, self.convs2, strict=True))
        else:
            self.convs = dilated
            self._steps = [(conv,) for conv in dilated]
        self.activations = nn.ModuleList(make(width) for step in self._steps for _ in step)

    def forward(self, signal: Tensor) -> Tensor:
        activations = iter(self.activations)
        for step in self._steps:
            change = signal
            for conv in step:
                change = conv(next(activations)(change))
            signal = signal + change
        return signal


def _conv(inputs: int, outputs: int, kernel: int, dilation: int = 1, bias: bool = True) -> nn.Conv1d:
    return nn.Conv1d(inputs, outputs, kernel, dilation=dilation, padding=kernel // 2 * dilation, bias=bias)
