"""A causal F0 tracker: a small network that chooses among the peaks of each frame's autocorrelation."""

import math

import torch
from torch import Tensor, nn

from decoder.layers.convolution import convolve_block
from util.audio.core import RATE

HOP = 160
CENTRE = -360  # samples from the start of a block to the centre of its first frame
_WINDOW = 1024
_BINS = 256  # of its spectrum: up to 4 kHz
_LOWEST_HZ, _STEPS_AN_OCTAVE, STEPS = 45.0, 36, 180
_WHITENING_BINS, _KERNEL, _BLOCKS = 16, 9, 3
_NEAR = 2.5  # steps beside the likeliest that count towards the F0
_GAIN = 8.0  # brings correlations to the scale of logits


def step_of(hz: Tensor) -> Tensor:
    """Return the fractional step of the tracker's logarithmic F0 scale at each frequency."""
    return torch.log2(hz / _LOWEST_HZ) * _STEPS_AN_OCTAVE


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv1d(width, width, _KERNEL, groups=width)
        self.filter = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )


class PitchTracker(nn.Module):
    hann: Tensor
    smoothing: Tensor
    cosines: Tensor
    steps: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.correlations = nn.Linear(2 * STEPS, width)
        self.blocks = nn.ModuleList(_Block(width) for _ in range(_BLOCKS))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, STEPS + 1))
        self.direct = nn.Parameter(torch.ones(2, STEPS))
        bins, steps = torch.arange(_BINS) + 2.0, torch.arange(STEPS).float()
        periods = RATE / _LOWEST_HZ / 2 ** (steps / _STEPS_AN_OCTAVE)
        near = torch.exp(-((bins[:, None] - bins) / _WHITENING_BINS).square() / 2)
        self.register_buffer("hann", torch.hann_window(_WINDOW), persistent=False)
        self.register_buffer("smoothing", near / near.sum(dim=0), persistent=False)
        self.register_buffer("cosines", torch.cos(2 * math.pi / _WINDOW * bins[:, None] * periods), persistent=False)
        self.register_buffer("steps", steps, persistent=False)

    def initial_state(self, items: int) -> list[Tensor]:
        zeros = self.hann.new_zeros
        history = zeros(items, _KERNEL - 1, self.correlations.out_features)
        return [zeros(items, _WINDOW // 2 - CENTRE), *[history] * _BLOCKS]

    def forward(self, wave: Tensor, state: list[Tensor]) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Track samples (B, T * HOP) at 16 kHz, giving logits of the F0's step (B, T, STEPS) and of voicing (B, T)."""
        seen = torch.cat([state[0], wave], dim=1)
        with torch.autocast(wave.device.type, enabled=False):
            spectrum = torch.view_as_real(torch.fft.rfft(seen.unfold(1, _WINDOW, HOP) * self.hann))
            magnitude = spectrum[:, :, 2 : _BINS + 2].square().sum(dim=3).clamp_min(1e-12).sqrt()
            # A whitened spectrum is used too, or the first formant or a hum would decide alone.
            both = torch.stack([magnitude, magnitude / (magnitude @ self.smoothing) ** 0.8], dim=2)
            correlations = _GAIN * (both / both.sum(dim=3, keepdim=True)) @ self.cosines
        frames, kept = self.correlations(correlations.flatten(2)).float(), [seen[:, wave.size(1) :]]
        for block, history in zip(self.blocks, state[1:], strict=True):
            assert isinstance(block, _Block)
            past = torch.cat([history, frames], dim=1)
            kept.append(past[:, frames.size(1) :])
            frames = frames + block.filter(convolve_block(block.depthwise, past))
        logits, voiced = self.head(frames).float().split([STEPS, 1], dim=2)
        return logits + (self.direct * correlations).sum(dim=2), voiced[..., 0], kept

    def log_hz(self, logits: Tensor) -> Tensor:
        """Return ln F0 (B, T), interpolated between the steps around the likeliest one."""
        is_near = (self.steps - logits.argmax(dim=2, keepdim=True)).abs() < _NEAR
        step = (torch.where(is_near, logits, -1e4).softmax(dim=2) * self.steps).sum(dim=2)
        return math.log(_LOWEST_HZ) + step * (math.log(2) / _STEPS_AN_OCTAVE)
