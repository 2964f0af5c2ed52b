"""The published generator: HiFi-GAN (Kong et al., 2020). Inside it, signals are (B, samples, C)."""

from torch import Tensor, nn
from torch.nn.functional import leaky_relu
from torch.nn.utils.parametrizations import weight_norm

from decoder.layers.convolution import convolve
from decoder.layers.masking import masked, sample_mask
from decoder.vits.settings import HifiGanSettings

_SLOPE = 0.1


class HifiGan(nn.Module):
    def __init__(self, latent_channels: int, settings: HifiGanSettings, speaker_dim: int) -> None:
        super().__init__()
        stages = list(zip(settings.upsample_rates, settings.upsample_kernels, strict=True))
        self.start = nn.Conv1d(latent_channels, settings.channels, 7, padding=3)
        self.speaker = nn.Linear(speaker_dim, settings.channels)
        self.stages = nn.ModuleList(
            _Stage(settings.channels >> index, rate, kernel, settings) for index, (rate, kernel) in enumerate(stages)
        )
        self.end = nn.Conv1d(settings.channels >> len(stages), 1, 7, padding=3, bias=False)

    def forward(self, latent: Tensor, mask: Tensor, speaker: Tensor) -> Tensor:
        """Turn the latent (B, T, C) into samples (B, T * hop), zero in padding."""
        signal = masked(convolve(self.start, masked(latent, mask)) + self.speaker(speaker)[:, None], mask)
        for stage in self.stages:
            signal = stage(signal, mask)
        wave = convolve(self.end, leaky_relu(signal)).squeeze(2).float().tanh()
        return masked(wave, sample_mask(mask, wave.size(1) // mask.size(1)))


class _Stage(nn.Module):
    """Upsamples to half the channels, then averages residual blocks of several kernel sizes."""

    def __init__(self, channels: int, rate: int, kernel: int, settings: HifiGanSettings) -> None:
        super().__init__()
        self.rate, self.overhang = rate, (kernel - rate) // 2
        self.upsample = weight_norm(nn.ConvTranspose1d(channels, channels // 2, kernel, rate))
        self.blocks = nn.ModuleList(_ResidualBlock(channels // 2, size, settings) for size in settings.resblock_kernels)

    def forward(self, signal: Tensor, frame_mask: Tensor) -> Tensor:
        length = signal.size(1) * self.rate
        mask = sample_mask(frame_mask, length // frame_mask.size(1))[..., None]
        # Trimming, unlike symmetric padding, gives the exact length for odd and even kernels alike.
        signal = masked(convolve(self.upsample, leaky_relu(signal, _SLOPE)).narrow(1, self.overhang, length), mask)
        first, *others = (block(signal, mask) for block in self.blocks)
        return sum(others, first) / len(self.blocks)


class _ResidualBlock(nn.Module):
    def __init__(self, channels: int, kernel: int, settings: HifiGanSettings) -> None:
        super().__init__()

        def conv(dilation: int) -> nn.Module:
            layer = nn.Conv1d(channels, channels, kernel, dilation=dilation, padding=dilation * (kernel // 2))
            nn.init.normal_(layer.weight, std=0.01)
            return weight_norm(layer)

        self.dilated = nn.ModuleList(conv(dilation) for dilation in settings.resblock_dilations)
        self.plain = nn.ModuleList(conv(1) for _ in self.dilated if settings.resblock == 1)

    def forward(self, signal: Tensor, mask: Tensor) -> Tensor:
        for layer, dilated in enumerate(self.dilated):
            change = masked(convolve(dilated, leaky_relu(signal, _SLOPE)), mask)
            if self.plain:
                change = masked(convolve(self.plain[layer], leaky_relu(change, _SLOPE)), mask)
            signal = signal + change
        return signal
