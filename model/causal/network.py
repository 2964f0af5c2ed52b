"""The causal encoder: tensors in and out, with its state passed in, so that any cut into blocks gives the same."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from decoder.layers.convolution import convolve_block
from model.causal.pitch import PitchTracker
from model.causal.settings import MOST_LOOK_AHEAD, CausalSizes
from util.audio.spectrum import Spectrum

STRIDE = 320  # samples in one block, which gives one frame
_WHISPER_MEL = Spectrum(hop_length=STRIDE // 2, win_length=400, n_fft=400, n_mels=80)
CENTRE = -200  # samples from the start of a block to the centre of its frame, without look-ahead
_HISTORY = 720  # samples before a block that its mel frames cover
_KERNEL = 5
_FLOOR = 1e-9  # of a mel band's power. Whisper's own follows the loudest frame of the clip, which is not causal.
_UNSEEN = -1e4  # as an attention bias


class Analysis(NamedTuple):
    content: Tensor  # (B, U, D), standardised by the teacher's statistics
    speech: Tensor  # (B, U), the logit of someone speaking


class _Layer(nn.Module):
    """One of Whisper's, after a causal convolution, and with a distance bias in place of positions."""

    def __init__(self, sizes: CausalSizes) -> None:
        super().__init__()
        width, self.heads = sizes.width, sizes.heads
        self.depthwise = nn.Conv1d(width, width, _KERNEL, groups=width, bias=False)
        nn.init.zeros_(self.depthwise.weight)  # so that pretrained weights begin as they were
        self.attention_norm, self.filter_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.expand, self.contract = nn.Linear(width, sizes.filter_channels), nn.Linear(sizes.filter_channels, width)

    def forward(self, frames: Tensor, bias: Tensor, history: Tensor, past: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(B, U, width) to the same, with the new `history` of inputs and the new `past` keys and values."""
        count = frames.size(1)
        seen = torch.cat([history, frames], dim=1)
        frames = frames + convolve_block(self.depthwise, seen)
        query, new = self.qkv(self.attention_norm(frames)).split([frames.size(2), 2 * frames.size(2)], dim=2)
        both = torch.cat([past.to(new.dtype), new], dim=1)
        query, key, value = (one.unflatten(2, (self.heads, -1)).transpose(1, 2) for one in (query, *both.chunk(2, 2)))
        # Written out, since the CPU's fused kernel takes three times as long over its gradient.
        attended = ((query * query.size(3) ** -0.5) @ key.mT + bias.to(key.dtype)).softmax(dim=3) @ value
        frames = frames + self.out(attended.transpose(1, 2).flatten(2))
        frames = frames + self.contract(nn.functional.gelu(self.expand(self.filter_norm(frames))))
        return frames, seen[:, count:], both[:, count:]


class CausalEncoder(nn.Module):
    """Frame u of the output is centred CENTRE + (u - look_ahead) * STRIDE samples into the audio."""

    hann: Tensor
    filters: Tensor
    slopes: Tensor
    content_mean: Tensor
    content_deviation: Tensor

    def __init__(self, sizes: CausalSizes, content_dim: int) -> None:
        super().__init__()
        self.sizes, width = sizes, sizes.width
        self.conv1, self.conv2 = nn.Conv1d(_WHISPER_MEL.n_mels, width, 3), nn.Conv1d(width, width, 3, stride=2)
        self.offset = nn.Parameter(torch.zeros(width))
        self.layers = nn.ModuleList(_Layer(sizes) for _ in range(sizes.layers))
        # Halfway up, each frame waits for the next few and takes them in.
        self.future = nn.Parameter(torch.zeros(width, MOST_LOOK_AHEAD * width))
        self.look_aheads = nn.Parameter(torch.zeros(MOST_LOOK_AHEAD + 1, width))
        self.norm, self.content, self.speech = nn.LayerNorm(width), nn.Linear(width, content_dim), nn.Linear(width, 1)
        self.pitch = PitchTracker(sizes.pitch_width)
        self.register_buffer("hann", torch.hann_window(_WHISPER_MEL.n_fft), persistent=False)
        self.register_buffer("filters", _WHISPER_MEL.mel_filters(), persistent=False)
        self.register_buffer("slopes", 2 ** -torch.linspace(0, 5, sizes.heads)[:, None, None], persistent=False)
        self.register_buffer("content_mean", torch.zeros(content_dim))
        self.register_buffer("content_deviation", torch.ones(content_dim))

    def initial_state(self, items: int, look_ahead: int, goes_on: bool = True) -> list[Tensor]:
        """Unless it `goes_on` to a second block, no past keys are kept, which is quicker."""
        zeros, width, past = self.hann.new_zeros, self.sizes.width, self.sizes.window * goes_on
        of_a_layer = [zeros(items, _KERNEL - 1, width), zeros(items, past, 2 * width)]
        own = [zeros(items, _HISTORY), zeros(past) + _UNSEEN, zeros(items, look_ahead, width)]
        return [*own, *of_a_layer * len(self.layers)]

    def forward(self, wave: Tensor, state: list[Tensor]) -> tuple[Analysis, list[Tensor]]:
        """From samples (B, U * STRIDE) at 16 kHz, at any level. The look-ahead is that of the state."""
        history, unseen, waiting, *rest = state
        seen = torch.cat([history, wave], dim=1)
        with torch.autocast(wave.device.type, enabled=False):
            windows = seen.unfold(1, _WHISPER_MEL.n_fft, _WHISPER_MEL.hop_length) * self.hann
            power = torch.view_as_real(torch.fft.rfft(windows)).square().sum(dim=3)
            # As a ratio, since the ONNX exporter drops so small a summand.
            log_mel = ((power @ self.filters / _FLOOR + 1).log10() + math.log10(_FLOOR)) / 4 + 1
        gelu = nn.functional.gelu
        frames = gelu(convolve_block(self.conv2, gelu(convolve_block(self.conv1, log_mel)))) + self.offset
        count, kept = frames.size(1), list[Tensor]()
        unseen = nn.functional.pad(unseen, (0, count))
        keys = torch.arange(len(unseen), device=wave.device)
        distance = keys[len(unseen) - count :, None] - keys
        is_near = (distance >= 0) & (distance <= self.sizes.window)
        bias = torch.where(is_near, unseen - self.slopes * distance, _UNSEEN)[None]
        for number, layer in enumerate(self.layers):
            if number == len(self.layers) // 2:
                frames, waiting = self._with_future(frames, waiting)
            frames, *own = layer(frames, bias, *rest[2 * number : 2 * number + 2])
            kept += own
        frames = self.norm(frames)
        analysis = Analysis(self.content(frames).float(), self.speech(frames)[..., 0].float())
        return analysis, [seen[:, wave.size(1) :], unseen[count:], waiting, *kept]

    def as_teacher(self, content: Tensor) -> Tensor:
        """In the teacher's own scale, so that a decoder of the one can start from a decoder of the other."""
        return content * self.content_deviation + self.content_mean

    def _with_future(self, frames: Tensor, waiting: Tensor) -> tuple[Tensor, Tensor]:
        (_, count, width), look_ahead = frames.shape, waiting.size(1)
        seen = torch.cat([waiting, frames], dim=1)
        normed = nn.functional.layer_norm(seen, (width,))
        later = torch.cat([normed[:, :count, :0], *(normed[:, n : n + count] for n in range(1, look_ahead + 1))], dim=2)
        taken = nn.functional.linear(later, self.future[:, : look_ahead * width])
        return seen[:, :count] + taken + self.look_aheads[look_ahead], seen[:, count:]
