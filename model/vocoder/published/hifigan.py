"""HiFi-GAN (Kong et al., 2020), SpeechT5's form of it, and BigVGAN (Lee et al., 2023), which share one generator.

Inside it, signals are (B, C, samples). Layers have the names of the makers' weights, which voice files store too.
"""

import math
import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn.functional import conv1d, conv_transpose1d, pad

from decoder.layers.convolution import Kernel
from model.vocoder.architecture import PublishedArchitecture, Width
from util.config.settings import Fraction

_Size = Annotated[int, Field(ge=1, le=128)]
_Few = Field(min_length=1, max_length=8)
_Sizes = Annotated[tuple[_Size, ...], _Few]

Activation = Callable[[int], nn.Module]  # made for a number of channels

_SIZE_KEYS = (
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
# SpeechT5's config does not state the mel settings, so these are those of its feature extractor.
_SPEECHT5_SPECTRUM = {
    "sample_rate": 16000,
    "hop_length": 256,
    "win_length": 1024,
    "n_fft": 1024,
    "n_mels": 80,
    "fmin": 80,
    "fmax": 7600,
    "log_floor": 1e-10,
    "convention": "speecht5",
}
_TAPS = 12  # of BigVGAN's low-pass filters
_BIGVGAN_NAMES = {
    r"^(ups\.\d+)\.0\.": r"\1.",
    r"\.act\.": ".",
    r"\.upsample\.filter$": ".up_filter",
    r"\.downsample\.lowpass\.filter$": ".down_filter",
}


class UpsamplingArchitecture(PublishedArchitecture):
    """The sizes that HiFi-GAN and BigVGAN have in common."""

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
            **{key: config[key] for key in _SIZE_KEYS},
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
    """Upsamples in stages, each of which halves the channels and averages residual blocks of several kernel sizes."""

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
        """Turn frames (B, T, n_mels) into samples (B, T * hop_length)."""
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


class HifiGanArchitecture(UpsamplingArchitecture):
    type: Literal["hifigan"] = "hifigan"

    @classmethod
    def fields_from(cls, config: dict[str, Any]) -> dict[str, Any]:
        fields = super().fields_from(config)
        # The makers' blocks ignore any further dilations, and some configs list more.
        used = 3 if fields["resblock"] == "1" else 2
        if isinstance(lists := fields["resblock_dilation_sizes"], list):
            fields["resblock_dilation_sizes"] = [one[:used] if isinstance(one, list) else one for one in lists]
        return fields

    def build(self) -> nn.Module:
        return HifiGan(self, slope=0.1)


class HifiGan(Generator):
    def __init__(self, sizes: UpsamplingArchitecture, slope: float) -> None:
        super().__init__(
            sizes,
            before_stages=nn.LeakyReLU(slope),
            in_blocks=lambda _: nn.LeakyReLU(slope),
            after_stages=lambda _: nn.LeakyReLU(0.01),  # whatever the others' slope
            limiter=nn.Tanh(),
        )


class SpeechT5Architecture(UpsamplingArchitecture):
    weight_files = ("model.safetensors", "pytorch_model.bin")

    type: Literal["speecht5_hifigan"] = "speecht5_hifigan"
    leaky_relu_slope: Fraction
    normalize_before: bool

    @classmethod
    def fields_from(cls, config: dict[str, Any]) -> dict[str, Any]:
        for theirs, ours in ("sampling_rate", "sample_rate"), ("model_in_dim", "n_mels"):
            if config[theirs] != (usual := _SPEECHT5_SPECTRUM[ours]):
                raise ValueError(f"its {theirs} is not SpeechT5's {usual}, so its mel settings are unknown.")
        keys = (*_SIZE_KEYS, "leaky_relu_slope", "normalize_before")
        return {"spectrum": _SPEECHT5_SPECTRUM, **{key: config[key] for key in keys}}

    def build(self) -> nn.Module:
        return _SpeechT5HifiGan(self)

    def adopt(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name.replace("upsampler.", "ups."): weight for name, weight in weights.items()}


class _SpeechT5HifiGan(HifiGan):
    """SpeechT5's HiFi-GAN, which was trained on base-10 logarithms that are standardised band by band."""

    mean: Tensor
    scale: Tensor

    def __init__(self, sizes: SpeechT5Architecture) -> None:
        super().__init__(sizes, sizes.leaky_relu_slope)
        self.standardises = sizes.normalize_before
        self.register_buffer("mean", torch.zeros(sizes.spectrum.n_mels))
        self.register_buffer("scale", torch.ones(sizes.spectrum.n_mels))

    def forward(self, log_mel: Tensor) -> Tensor:
        log10_mel = log_mel / math.log(10)
        return super().forward((log10_mel - self.mean) / self.scale if self.standardises else log10_mel)


class BigVganArchitecture(UpsamplingArchitecture):
    """BigVGAN of either version, which is HiFi-GAN's generator with periodic activations."""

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
        for theirs, ours in _BIGVGAN_NAMES.items():
            weights = {re.sub(theirs, ours, name): weight for name, weight in weights.items()}
        return weights


class _Snake(nn.Module):
    """Computes x + sin²(alpha x) / beta over (B, C, samples), at twice the sample rate so that it does not alias.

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
        up, down = (
            2 * self.up_filter.expand(width, 1, _TAPS),
            self.down_filter.expand(width, 1, _TAPS),
        )
        # This cuts the padding, which is now twice as long, and the filter's overhang off each end.
        fast = conv_transpose1d(pad(signal, (reach, reach), "replicate"), up, stride=2, padding=3 * reach, groups=width)
        fast = fast + (alpha * fast).sin().square() / (beta + 1e-9)
        return conv1d(pad(fast, (reach, reach + 1), "replicate"), down, stride=2, groups=width)
