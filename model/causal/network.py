"""The causal encoder. Its state is passed in and out, so any way of cutting audio into blocks gives the same frames."""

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
_MASKED = -1e4  # the attention bias of a key that must not be seen


class Analysis(NamedTuple):
    """The causal encoder's output for U blocks."""

    content: Tensor  # (B, U, D), standardised by the teacher's statistics
    speech: Tensor  # (B, U), the logit of someone speaking


class _Layer(nn.Module):
    """A Whisper encoder layer that follows a causal convolution, and has a distance bias in place of positions."""

    def __init__(self, sizes: CausalSizes) -> None:
        super().__init__()
        width, self.heads = sizes.width, sizes.heads
        self.depthwise = nn.Conv1d(width, width, _KERNEL, groups=width, bias=False)
        nn.init.zeros_(self.depthwise.weight)  # so that pretrained weights begin as they were
        self.attention_norm, self.filter_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.expand, self.contract = nn.Linear(width, sizes.filter_channels), nn.Linear(sizes.filter_channels, width)

    def forward(self, frames: Tensor, bias: Tensor, history: Tensor, past: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return new frames (B, U, width), the new `history` of inputs, and the new `past` keys and values."""
        count = frames.size(1)
        seen = torch.cat([history, frames], dim=1)
        frames = frames + convolve_block(self.depthwise, seen)
        query, new = self.qkv(self.attention_norm(frames)).split([frames.size(2), 2 * frames.size(2)], dim=2)
        both = torch.cat([past.to(new.dtype), new], dim=1)
        query, key, value = (one.unflatten(2, (self.heads, -1)).transpose(1, 2) for one in (query, *both.chunk(2, 2)))
        # Attention is written out, since the CPU's fused kernel takes three times as long for its gradient.
        attended = ((query * query.size(3) ** -0.5) @ key.mT + bias.to(key.dtype)).softmax(dim=3) @ value
        frames = frames + self.out(attended.transpose(1, 2).flatten(2))
        frames = frames + self.contract(nn.functional.gelu(self.expand(self.filter_norm(frames))))
        return frames, seen[:, count:], both[:, count:]


class CausalEncoder(nn.Module):
    """Predicts content and voice activity. Frame u is centred on sample CENTRE + (u - look_ahead) * STRIDE."""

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

    def initial_state(self, items: int, look_ahead: int, streaming: bool = True) -> list[Tensor]:
        """Return the state before the first block. One that is not `streaming` keeps no past keys, and is quicker."""
        zeros, width, past = self.hann.new_zeros, self.sizes.width, self.sizes.window * streaming
        of_a_layer = [zeros(items, _KERNEL - 1, width), zeros(items, past, 2 * width)]
        own = [zeros(items, _HISTORY), zeros(past) + _MASKED, zeros(items, look_ahead, width)]
        return [*own, *of_a_layer * len(self.layers)]

    def forward(self, wave: Tensor, state: list[Tensor]) -> tuple[Analysis, list[Tensor]]:
        """Analyse samples (B, U * STRIDE) at 16 kHz and any level, with the look-ahead that the state has."""
        history, key_bias, waiting, *rest = state
        seen = torch.cat([history, wave], dim=1)
        with torch.autocast(wave.device.type, enabled=False):
            windows = seen.unfold(1, _WHISPER_MEL.n_fft, _WHISPER_MEL.hop_length) * self.hann
            power = torch.view_as_real(torch.fft.rfft(windows)).square().sum(dim=3)
            # The floor enters as a ratio, since the ONNX exporter drops so small a summand.
            log_mel = ((power @ self.filters / _FLOOR + 1).log10() + math.log10(_FLOOR)) / 4 + 1
        gelu = nn.functional.gelu
        frames = gelu(convolve_block(self.conv2, gelu(convolve_block(self.conv1, log_mel)))) + self.offset
        count, kept = frames.size(1), list[Tensor]()
        key_bias = nn.functional.pad(key_bias, (0, count))
        keys = torch.arange(len(key_bias), device=wave.device)
        distance = keys[len(key_bias) - count :, None] - keys
        is_near = (distance >= 0) & (distance <= self.sizes.window)
        bias = torch.where(is_near, key_bias - self.slopes * distance, _MASKED)[None]
        for number, layer in enumerate(self.layers):
            if number == len(self.layers) // 2:
                frames, waiting = self._look_ahead(frames, waiting)
            frames, *own = layer(frames, bias, *rest[2 * number : 2 * number + 2])
            kept += own
        frames = self.norm(frames)
        analysis = Analysis(self.content(frames).float(), self.speech(frames)[..., 0].float())
        return analysis, [seen[:, wave.size(1) :], key_bias[count:], waiting, *kept]

    def as_teacher(self, content: Tensor) -> Tensor:
        """Scale content to the teacher's statistics, so that a live decoder can start from an offline one."""
        return content * self.content_deviation + self.content_mean

    def _look_ahead(self, frames: Tensor, waiting: Tensor) -> tuple[Tensor, Tensor]:
        """Delay the frames by the look-ahead, and add to each a projection of those that follow it."""
        (_, count, width), look_ahead = frames.shape, waiting.size(1)
        seen = torch.cat([waiting, frames], dim=1)
        normed = nn.functional.layer_norm(seen, (width,))
        later = torch.cat([normed[:, :count, :0], *(normed[:, n : n + count] for n in range(1, look_ahead + 1))], dim=2)
        taken = nn.functional.linear(later, self.future[:, : look_ahead * width])
        return seen[:, :count] + taken + self.look_aheads[look_ahead], seen[:, count:]
