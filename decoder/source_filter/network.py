"""The source-filter decoder's network, which predicts each frame's spectral envelope and voicing."""

import math

import torch
from torch import Tensor, nn

from decoder.base import Setup
from decoder.conditioning import align
from decoder.layers.convolution import convolve, convolve_block
from decoder.layers.masking import masked
from decoder.layers.norm import SpeakerNorm
from decoder.source_filter.settings import SourceFilterSettings
from decoder.source_filter.synthesizer import Synthesizer
from decoder.waveform.excitation import band_weights
from util.audio.core import SPEECH_LEVEL

_REFERENCE_HZ = 170.0
_BANDS_TO_A_POINT = 2  # of the envelope: any finer, and it could hold the harmonics of the training pitches


class ConvolutionBlock(nn.Module):
    """A ConvNeXt block, told the speaker unless `speaker_dim` is 0. A causal one takes earlier frames as a history."""

    def __init__(self, width: int, filter_channels: int, kernel: int, causal: bool, speaker_dim: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv1d(width, width, kernel, padding=0 if causal else kernel // 2, groups=width)
        self.norm = SpeakerNorm(width, speaker_dim) if speaker_dim else nn.LayerNorm(width)
        self.expand, self.contract = nn.Linear(width, filter_channels), nn.Linear(filter_channels, width)

    def forward(self, frames: Tensor, history: Tensor, *speaker: Tensor) -> tuple[Tensor, Tensor]:
        """Return new frames (B, T, width), and the history (B, kernel - 1 or 0, width) for the next block."""
        seen = torch.cat([history.to(frames.dtype), frames], dim=1)
        normed = self.norm((convolve_block if history.size(1) else convolve)(self.depthwise, seen), *speaker)
        return frames + self.contract(nn.functional.gelu(self.expand(normed))), seen[:, frames.size(1) :]


def interpolation(points: int, bands: int) -> Tensor:
    """Return the matrix (points, bands) that spreads evenly spaced points over the mel bands."""
    return band_weights(torch.linspace(0, points - 1, bands).numpy(), points)


def pitch_height(f0: Tensor) -> Tensor:
    """Map Hz to octaves from a middling voice. They are bounded, so a sung note gets the nearest spoken envelope."""
    return torch.log2(f0 / _REFERENCE_HZ).clamp(-1, 1)


class SourceFilter(nn.Module):
    """With `causal`, any way of cutting the frames into blocks gives the same samples."""

    content_mean: Tensor
    content_deviation: Tensor
    to_bands: Tensor
    mean_envelope: Tensor

    def __init__(self, settings: SourceFilterSettings, setup: Setup) -> None:
        super().__init__()
        self.settings, spectrum, self._inputs = settings, setup.spectrum, setup.prosody_inputs
        points = spectrum.n_mels // _BANDS_TO_A_POINT + 1
        self.content, self.prosody = nn.Linear(setup.content_dim, settings.width), nn.Linear(2, settings.width)
        sizes = settings.width, settings.filter_channels, settings.kernel, settings.causal, setup.speaker_dim
        self.blocks = nn.ModuleList(ConvolutionBlock(*sizes) for _ in range(settings.layers))
        self.norm, self.head = nn.LayerNorm(settings.width), nn.Linear(settings.width, points + 1)
        self.synthesizer = Synthesizer(spectrum, settings.noise_above_hz, settings.sampling.postfilter)
        mean, deviation = setup.content_statistics or (torch.zeros(setup.content_dim), torch.ones(setup.content_dim))
        self.register_buffer("content_mean", mean.clone())
        self.register_buffer("content_deviation", deviation.clone())
        self.register_buffer("to_bands", interpolation(points, spectrum.n_mels), persistent=False)
        self.register_buffer("mean_envelope", setup.mel_mean - spectrum.mel_of_noise().log())

    @torch.no_grad()
    def shift_kernels(self) -> None:
        """Fit depthwise kernels that were trained centred to a causal network, or the other way round."""
        reach = self.settings.kernel // 2
        for block in self.blocks:
            taps = block.get_parameter("depthwise.weight")
            # The tap of the present moves, and those that fall off the kernel are added to its edge.
            places = (torch.arange(taps.size(2)) + (reach if self.settings.causal else -reach)).clamp(0, 2 * reach)
            taps.copy_(torch.zeros_like(taps).index_add(2, places, taps))

    def initial_histories(self, items: int) -> list[Tensor]:
        settings = self.settings
        history = self.to_bands.new_zeros(items, (settings.kernel - 1) * settings.causal, settings.width)
        return [history] * settings.layers

    def forward(
        self,
        content: Tensor,
        position: Tensor,
        f0: Tensor,
        energy: Tensor,
        speaker: Tensor,
        mask: Tensor,
        histories: list[Tensor],
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Return the log RMS envelope (B, T, n_mels), the logit of being voiced (B, T, 1), and each block's history.

        `content` is (B, U, D), and `position` (B, T) is each frame's fractional index into it. `f0` in Hz and `energy`
        are (B, T), and `speaker` is an embedding (B, speaker_dim).
        """
        content = (content - self.content_mean) / self.content_deviation
        content = nn.functional.dropout(content, self.settings.content_dropout, self.training)
        has_pitch, has_energy = ("pitch" in self._inputs), ("energy" in self._inputs)
        prosody = [2 * pitch_height(f0) * has_pitch, (energy - math.log(SPEECH_LEVEL) + 1) * has_energy]
        frames = align(self.content(content), position, mask) + self.prosody(masked(torch.stack(prosody, dim=2), mask))
        kept = []
        for block, history in zip(self.blocks, histories, strict=True):
            frames, history = block(masked(frames, mask), history, speaker)
            kept.append(history)
        with torch.autocast(frames.device.type, enabled=False):
            points, voicing = self.head(self.norm(frames.float())).split([len(self.to_bands), 1], dim=2)
            return self.mean_envelope + 2 * points @ self.to_bands, 3 * voicing, kept
