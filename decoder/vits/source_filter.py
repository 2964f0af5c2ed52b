"""The compact generators, which run at the frame rate and control a harmonic-plus-noise synthesizer.

Their `excitation` (B, T, 2 + hop) holds each frame's F0 in Hz, its voicing and its samples of white noise.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from decoder.base import Setup
from decoder.layers.convnext import ConvNeXtBlock
from decoder.layers.convolution import MaskedConv
from decoder.layers.masking import masked
from decoder.layers.mel import MelScale
from decoder.layers.norm import SpeakerNorm
from decoder.vits.settings import SourceFilterSettings
from decoder.waveform.excitation import band_weights, phase_locked, pitch_phase
from decoder.waveform.synthesizer import MAX_LOG_GAIN, HarmonicPlusNoise, Postfilter
from util.audio.spectrum import Spectrogram

_NOISE_ABOVE_HZ = 4000.0  # before training, a vowel is half harmonics and half noise here
_LARGEST_LOGIT = 7.0  # of the pulses' share of the power, before training
_POSTFILTER_REACH = 1 / 16

_INITIAL_LOG_GAIN = -4.5  # near the average spectrum of speech at the standard level
_WARP_HZ = 700.0  # filter bands are spaced evenly in ln(Hz + this), much like mel bands


class MelGenerator(nn.Module):
    """Predicts a mel spectrogram, and filters pulses and noise until they have it (`predicts: mel`).

    Its reconstruction loss is at the frame rate, so training renders no audio until the discriminators start.
    """

    points_to_bands: Tensor
    mel_of_noise: Tensor
    voiced_logits: Tensor

    def __init__(
        self, latent_channels: int, encoded_channels: int, settings: SourceFilterSettings, setup: Setup
    ) -> None:
        super().__init__()
        spectrum, self.n_mels = setup.spectrum, setup.spectrum.n_mels
        self.start = MaskedConv(latent_channels, settings.channels, 3)
        self.skip = nn.Linear(encoded_channels, settings.channels)
        self.blocks, self.norm = _blocks(settings, setup), SpeakerNorm(settings.channels, setup.speaker_dim)
        self.head = nn.Linear(settings.channels, self.n_mels + 2 * settings.bands)
        for weights in (self.head.weight, self.head.bias):  # only the discriminators train the pulses' share and phase
            nn.init.zeros_(weights[self.n_mels :])
        self.scale, self.spectrogram = MelScale(setup), Spectrogram(spectrum)
        self.postfilter, self.synthesizer = Postfilter(spectrum, _POSTFILTER_REACH), HarmonicPlusNoise(spectrum)
        points_to_bands = band_weights(np.linspace(0, settings.bands - 1, self.n_mels), settings.bands)
        voiced_logits = (4 * torch.log(_NOISE_ABOVE_HZ / spectrum.band_hz())).clamp_max(_LARGEST_LOGIT)
        self.register_buffer("points_to_bands", points_to_bands, persistent=False)
        self.register_buffer("voiced_logits", voiced_logits, persistent=False)
        self.register_buffer("mel_of_noise", spectrum.mel_of_noise().log(), persistent=False)

    def forward(self, latent: Tensor, encoded: Tensor, mask: Tensor, speaker: Tensor) -> Tensor:
        """Predict the controls (B, T, C) for `render`: the log-mel, then changes to the pulses' logit and phase.

        Through `encoded` (B, T, width), the mel loss trains the prior encoder too, which the KL alone does slowly.
        """
        hidden = self.start(latent, mask) + self.skip(encoded)
        for block in self.blocks:
            hidden = block(hidden, mask, speaker)
        mel, others = self.head(self.norm(hidden, speaker)).float().tensor_split([self.n_mels], dim=2)
        return masked(torch.cat([self.scale.restore(mel), others], dim=2), mask)

    def render(
        self, controls: Tensor, excitation: Tensor, mask: Tensor, real: Tensor | None = None, postfilter: float = 0.0
    ) -> Tensor:
        """Synthesise samples (B, T * hop), zero in padding.

        The pulses follow the glottal cycle of `real` (B, T * hop), since out of phase feature matching prefers silence.
        """
        synthesizer = self.synthesizer
        with torch.autocast(controls.device.type, enabled=False):
            log_mel, changes = controls.tensor_split([self.n_mels], dim=2)
            logits, phase = (changes.unflatten(2, (2, -1)) @ self.points_to_bands).unbind(2)
            pitch, voiced, noise = masked(excitation, mask).split([1, 1, synthesizer.hop], dim=2)
            log_mel = self.postfilter(log_mel, postfilter)
            envelope = (log_mel - self.mel_of_noise).clamp_max(MAX_LOG_GAIN)
            logits = logits + torch.where(voiced > 0, self.voiced_logits, -_LARGEST_LOGIT)
            harmonic, aperiodic = (envelope + nn.functional.logsigmoid(one) / 2 for one in (logits, -logits))
            cycle = pitch_phase(pitch[..., 0], mask, synthesizer.hop, synthesizer.rate)
            cycle = cycle if real is None else phase_locked(cycle, real, voiced, mask)
            wave = synthesizer.render(cycle, noise.flatten(1), mask, harmonic, aperiodic, phase, envelope)
            return synthesizer.match_mel(wave, log_mel, mask, self.spectrogram)


class FilterGenerator(nn.Module):
    """Predicts the filters of the pulses and of the noise directly (`predicts: filters`)."""

    def __init__(self, latent_channels: int, settings: SourceFilterSettings, setup: Setup) -> None:
        super().__init__()
        self.start = MaskedConv(latent_channels + 1, settings.channels, 3)
        self.blocks, self.norm = _blocks(settings, setup), SpeakerNorm(settings.channels, setup.speaker_dim)
        self.to_filters = nn.Linear(settings.channels, 3 * settings.bands)
        per_log = (settings.bands - 1) / np.log1p(setup.spectrum.sample_rate / 2 / _WARP_HZ)
        self.synthesizer = HarmonicPlusNoise(
            setup.spectrum, lambda hz: per_log * np.log1p(hz / _WARP_HZ), settings.bands
        )

    def forward(self, latent: Tensor, mask: Tensor, speaker: Tensor, excitation: Tensor) -> Tensor:
        """Turn the latent (B, T, C) into samples (B, T * hop), zero in padding."""
        synthesizer = self.synthesizer
        pitch, voiced, noise = excitation.split([1, 1, synthesizer.hop], dim=2)
        hidden = self.start(torch.cat([latent, voiced], dim=2), mask)
        for block in self.blocks:
            hidden = block(hidden, mask, speaker)
        harmonic, aperiodic, phase = self.to_filters(self.norm(hidden, speaker)).float().chunk(3, dim=2)
        with torch.autocast(latent.device.type, enabled=False):
            cycle = pitch_phase(pitch[..., 0], mask, synthesizer.hop, synthesizer.rate)
            gains = harmonic + _INITIAL_LOG_GAIN, aperiodic + _INITIAL_LOG_GAIN - 1
            return synthesizer.render(cycle, noise.flatten(1), mask, *gains, phase)


def _blocks(settings: SourceFilterSettings, setup: Setup) -> nn.ModuleList:
    sizes = settings.channels, settings.filter_channels, settings.kernel
    norm = partial(SpeakerNorm, speaker_dim=setup.speaker_dim)
    return nn.ModuleList(ConvNeXtBlock(*sizes, norm) for _ in range(settings.layers))
