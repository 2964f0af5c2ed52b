"""The recogniser's networks: an encoder that ends in the bottleneck, and a reader from there to the alphabet."""

import torch
from torch import Tensor, nn

from decoder.layers.convolution import convolve
from decoder.layers.masking import masked, stack_frames
from model.recognizer.settings import EncoderSettings, RecognizerSettings
from util.audio.features import FrameClock
from util.audio.spectrum import Spectrum

_QUIETEST = -3.0  # in deviations: digital silence would else lie far outside what training has seen


class Block(nn.Module):
    """A ConvNeXt block whose kernel may lie more in the past than in the future."""

    def __init__(self, settings: EncoderSettings, ahead: int) -> None:
        super().__init__()
        width, self.behind, self.ahead = settings.width, settings.kernel - 1 - ahead, ahead
        self.depthwise = nn.Conv1d(width, width, settings.kernel, groups=width)
        self.norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, settings.filter_channels)
        self.contract = nn.Linear(settings.filter_channels, width)

    def forward(self, frames: Tensor, mask: Tensor) -> Tensor:
        frames = masked(frames, mask)
        mixed = convolve(self.depthwise, nn.functional.pad(frames, (0, 0, self.behind, self.ahead)))
        return frames + self.contract(nn.functional.silu(self.expand(self.norm(mixed))))


class Encoder(nn.Module):
    """Maps log-mel frames to the bottleneck. No layer reaches over a whole recording, so it can take one in chunks."""

    mel_mean: Tensor
    mel_deviation: Tensor

    def __init__(self, settings: EncoderSettings, spectrum: Spectrum) -> None:
        super().__init__()
        self.settings, self.spectrum, self.stride = settings, spectrum, settings.stride
        self.register_buffer("mel_mean", torch.zeros(spectrum.n_mels))
        self.register_buffer("mel_deviation", torch.ones(spectrum.n_mels))
        self.stem = nn.Linear(settings.stride * spectrum.n_mels, settings.width)
        self.blocks = nn.ModuleList(Block(settings, ahead) for ahead in settings.frames_ahead())
        self.to_bottleneck = nn.Linear(settings.width, settings.bottleneck)

    @property
    def clock(self) -> FrameClock:
        period = self.spectrum.clock.period
        return FrameClock(self.stride * period, (self.stride - 1) / 2 * period)

    def frame_count(self, mel_frames: int) -> int:
        return -(-mel_frames // self.stride)

    def forward(self, log_mel: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Map (B, T, n_mels) to the content (B, U, bottleneck), with each frame standardised, and its mask."""
        standard = ((log_mel - self.mel_mean) / self.mel_deviation).clamp_min(_QUIETEST)
        stacked, mask = stack_frames(standard, mask, self.stride)
        frames = self.stem(stacked)
        for block in self.blocks:
            frames = block(frames, mask)
        content = self.to_bottleneck(frames).float()
        return nn.functional.layer_norm(content, content.shape[-1:]), mask


class Recognizer(nn.Module):
    def __init__(self, settings: RecognizerSettings, spectrum: Spectrum, symbols: int) -> None:
        super().__init__()
        sizes = settings.encoder
        self.encoder = Encoder(sizes, spectrum)
        # The reader has layers of its own, so that the bottleneck need not take on CTC's spikes.
        self.from_bottleneck = nn.Linear(sizes.bottleneck, sizes.width)
        self.reader = nn.ModuleList(Block(sizes, sizes.kernel // 2) for _ in range(settings.reader_layers))
        self.to_symbols = nn.Sequential(nn.LayerNorm(sizes.width), nn.Linear(sizes.width, symbols))

    def forward(self, log_mel: Tensor, mask: Tensor) -> Tensor:
        """Map log-mel frames (B, T, n_mels) to CTC's log probabilities (B, U, symbols)."""
        return self.read(*self.encoder(log_mel, mask))

    def read(self, content: Tensor, mask: Tensor) -> Tensor:
        frames = self.from_bottleneck(content)
        for block in self.reader:
            frames = block(frames, mask)
        return self.to_symbols(frames).float().log_softmax(dim=2)
