"""The trainable vocoder's generator, which turns a mel spectrogram and its F0 into a waveform.

Vocos's head predicts each bin's magnitude and phase outright, and takes days to learn to keep a pitch. This one
predicts them relative to a pulse train and to noise, and starts from the mel's own envelope. Chance decides
how loud a stretch of noise comes out, so the result is then measured, and filtered to the intended spectrum.
"""

import torch
from torch import Tensor, nn

from decoder.layers.convnext import ConvNeXtBlock
from decoder.layers.convolution import MaskedConv
from decoder.layers.masking import interpolate_frames, masked
from decoder.waveform.excitation import Cycle, pitch_phase
from decoder.waveform.synthesizer import MAX_LOG_GAIN, HarmonicPlusNoise
from model.vocoder.trainable.settings import GeneratorSettings
from util.audio.spectrum import Spectrogram, Spectrum

_LOG_MEL_MEAN, _LOG_MEL_DEVIATION = -6.0, 2.5  # roughly those of speech at the standard level
_REFERENCE_HZ = 200.0
_NOISE_POINTS = 4  # the noise has this many levels in each frame, since a plosive's burst is shorter than a hop
_WEAKER_SOURCE = 2.0  # the source that does not match the voicing starts this log gain below the other


class Generator(nn.Module):
    """ConvNeXt blocks that control a harmonic-plus-noise synthesizer. Its `f0` (B, T, 2) holds Hz and voicing."""

    mel_of_noise: Tensor

    def __init__(self, settings: GeneratorSettings, spectrum: Spectrum) -> None:
        super().__init__()
        self.sample_rate, self.hop, self.n_mels = spectrum.sample_rate, spectrum.hop_length, spectrum.n_mels
        self.start = MaskedConv(self.n_mels + 2, settings.channels, settings.kernel)
        sizes = settings.channels, settings.filter_channels, settings.kernel
        self.blocks = nn.ModuleList(ConvNeXtBlock(*sizes, nn.LayerNorm) for _ in range(settings.layers))
        self.norm = nn.LayerNorm(settings.channels)
        self.head = nn.Linear(settings.channels, 4 * self.n_mels + _NOISE_POINTS + 2)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.synthesizer, self.spectrogram = HarmonicPlusNoise(spectrum, spectrum.centroid_at), Spectrogram(spectrum)
        self.register_buffer("mel_of_noise", spectrum.mel_of_noise().log(), persistent=False)

    def forward(self, log_mel: Tensor, f0: Tensor) -> Tensor:
        """Render items without padding, with the same noise each time."""
        mask = torch.ones_like(f0[..., :1], dtype=torch.bool)
        cycle = pitch_phase(f0[..., 0], mask, self.hop, self.sample_rate)
        noise = torch.randn(cycle.hz.shape, generator=torch.Generator().manual_seed(0))
        return self.render(log_mel, f0, mask, cycle, noise.to(log_mel.device))

    def render(self, log_mel: Tensor, f0: Tensor, mask: Tensor, cycle: Cycle, noise: Tensor) -> Tensor:
        """Turn `log_mel` (B, T, n_mels) and white `noise` (B, T * hop) into samples (B, T * hop), zero in padding."""
        log_mel, hz, voiced = masked(log_mel, mask), torch.where(mask, f0[..., :1], 1), masked(f0[..., 1:], mask)
        frames = [(log_mel - _LOG_MEL_MEAN) / _LOG_MEL_DEVIATION, 2 * torch.log2(hz / _REFERENCE_HZ), 2 * voiced - 1]
        hidden = self.start(torch.cat(frames, dim=2), mask)
        for block in self.blocks:
            hidden = block(hidden, mask)
        controls = masked(self.head(self.norm(hidden)).float(), mask)
        *bands, levels, pulsing = controls.split([self.n_mels] * 4 + [_NOISE_POINTS, 2], dim=2)
        harmonic, aperiodic, phase, correction = bands
        with torch.autocast(log_mel.device.type, enabled=False):
            envelope = log_mel - self.mel_of_noise
            harmonic = (envelope + harmonic - _WEAKER_SOURCE * (1 - voiced)).clamp_max(MAX_LOG_GAIN)
            aperiodic = (envelope + aperiodic - _WEAKER_SOURCE * voiced).clamp_max(MAX_LOG_GAIN)
            noise = noise * self._noise_gain(levels, pulsing, cycle.phase, mask)
            wave = self.synthesizer.render(cycle, noise, mask, harmonic, aperiodic, phase, envelope=harmonic)
            return self.synthesizer.match_mel(wave, log_mel + correction, mask, self.spectrogram)

    def _noise_gain(self, levels: Tensor, pulsing: Tensor, phase: Tensor, mask: Tensor) -> Tensor:
        """Return each sample's gain (B, T * hop): breath pulses with the glottal cycle, and bursts within a frame."""
        cosine, sine = interpolate_frames(pulsing, mask, self.hop).unbind(2)
        point = (torch.arange(self.hop, device=mask.device) * _NOISE_POINTS) // self.hop
        return (levels[..., point].flatten(1) + cosine * phase.cos() + sine * phase.sin()).clamp_max(MAX_LOG_GAIN).exp()
