"""The harmonic-plus-noise synthesizer, which filters a pulse train and white noise frame by frame."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from decoder.layers.masking import hold_last, masked, sample_mask
from decoder.waveform.excitation import Cycle, band_weights, oscillate, pulse_train
from util.audio.spectrum import Spectrogram, Spectrum, overlap_add
from util.devices import as_float64

MAX_LOG_GAIN = 3.0
_FFT_HOPS = 4
_ENVELOPE_SECONDS = 0.002  # the cepstrum beyond this holds the pitch
# Each round keeps more speaker similarity and costs some naturalness. Training takes fewer, for its speed.
_MATCHING_ROUNDS, _MATCHING_ROUNDS_IN_TRAINING = 4, 2
_POSTFILTER_FROM_HZ = (650.0, 1150.0)  # it fades in here, since the first harmonics tell who is speaking


class HarmonicPlusNoise(nn.Module):
    """Turns each frame's log gains for pulses and for noise into samples. It has no weights.

    The gains are given in `bands` bands, and `band_at` maps Hz to a fractional band; the default is the mel bands.
    A `causal` synthesizer takes blocks of frames through `stream`. Its window is two hops long, and each filter rings
    for two more. Any other takes whole padded batches through `render`, and filters their STFT.
    """

    to_bins: Tensor
    to_minimum_phase: Tensor
    window: Tensor

    def __init__(
        self,
        spectrum: Spectrum,
        band_at: Callable[[np.ndarray], np.ndarray] | None = None,
        bands: int | None = None,
        causal: bool = False,
    ) -> None:
        super().__init__()
        self.rate, self.hop = spectrum.sample_rate, spectrum.hop_length
        self.n_fft, bands = _FFT_HOPS * self.hop, bands or spectrum.n_mels
        self.bin_hz = np.fft.rfftfreq(self.n_fft, 1 / self.rate)
        to_bins = band_weights((band_at or spectrum.band_at)(self.bin_hz).clip(0, bands - 1), bands)
        # The minimum phase is linear in the log gain, so a matrix gives it.
        to_minimum_phase = minimum_phase(to_bins, np.inf if causal else _ENVELOPE_SECONDS * self.rate)
        self.register_buffer("to_bins", to_bins, persistent=False)
        self.register_buffer("to_minimum_phase", to_minimum_phase, persistent=False)
        self.register_buffer("window", torch.hann_window(2 * self.hop if causal else self.n_fft), persistent=False)

    def initial_state(self, items: int) -> list[Tensor]:
        """Return the state that `stream` starts from.

        It holds the oscillator's phase in turns and its F0, the last hop of both sources, and the ringing samples.
        """
        zeros = self.window.new_zeros
        oscillator = [as_float64(zeros(items, 1)), zeros(items, 1)]
        return [*oscillator, zeros(items, 2, self.hop), zeros(items, self.n_fft - self.hop)]

    def stream(self, f0: Tensor, noise: Tensor, log_gains: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Synthesise the next samples (B, T * hop), which lag the frames by one hop, and return the new state.

        `f0` is (B, T) in Hz and `noise` (B, T, hop) is standard normal. `log_gains` (B, 2, T, bands) describes the
        minimum-phase filters of the pulses and of the noise.
        """
        turns, last_f0, last_hop, ringing = state
        contour = torch.cat([torch.where(last_f0 > 0, last_f0, f0[:, :1]), f0], dim=1)
        cycle, turns = oscillate(contour, turns, self.hop, self.rate, lead=1)
        sources = torch.cat([last_hop, torch.stack([pulse_train(*cycle, self.rate), noise.flatten(1)], dim=1)], dim=2)
        responses = frequency_response(log_gains @ self.to_bins, log_gains @ self.to_minimum_phase)
        frames = torch.fft.irfft((self._stft(sources) * responses).sum(dim=1), self.n_fft)
        done = f0.size(1) * self.hop
        wave = overlap_add(frames, self.hop) + nn.functional.pad(ringing, (0, done))
        return wave[:, :done], [turns, f0[:, -1:], sources[..., done:], wave[:, done:]]

    def render(
        self,
        cycle: Cycle,
        noise: Tensor,
        mask: Tensor,
        harmonic: Tensor,
        aperiodic: Tensor,
        phase: Tensor,
        envelope: Tensor | None = None,
    ) -> Tensor:
        """Synthesise samples (B, T * hop), zero in padding, from the oscillator's `cycle` and `noise` (B, T * hop).

        `harmonic` and `aperiodic` are the log gains of the pulses and of the noise. The pulses' filter has `phase`,
        plus the minimum phase of the log gains `envelope` if those are given. All four are (B, T, bands).
        """
        harmonic, aperiodic = ((one @ self.to_bins).clamp_max(MAX_LOG_GAIN) for one in (harmonic, aperiodic))
        phase = phase @ self.to_bins
        if envelope is not None:
            phase = phase + envelope.detach() @ self.to_minimum_phase
        pulses = pulse_train(*cycle, self.rate)
        return self.filter(mask, (pulses, frequency_response(harmonic, phase)), (noise, aperiodic.exp()))

    def match_mel(self, wave: Tensor, log_mel: Tensor, mask: Tensor, spectrogram: Spectrogram) -> Tensor:
        """Measure and filter `wave` (B, T * hop) in rounds, so that its spectrogram nears `log_mel` (B, T, n_mels)."""
        for _ in range(_MATCHING_ROUNDS_IN_TRAINING if self.training else _MATCHING_ROUNDS):
            error = masked(log_mel - spectrogram.log_mel(wave, mask), mask)
            wave = self.filter(mask, (wave, error.clamp_max(MAX_LOG_GAIN).exp() @ self.to_bins))
        return wave

    def filter(self, mask: Tensor, *sources: tuple[Tensor, Tensor]) -> Tensor:
        """Filter each source and return their sum (B, T * hop), zero in padding.

        A source is a pair of samples (B, T * hop) and a real or complex response (B, T, n_fft / 2 + 1).
        """
        # Each item holds its last frame for as far as windows overlap, so that its end neither fades nor sees padding.
        count, half, valid = mask.size(1) + _FFT_HOPS // 2, self.n_fft // 2, sample_mask(mask, self.hop)
        first, *others = (
            self._stft(nn.functional.pad(masked(wave, valid), (half, self.n_fft - self.hop)))
            * _complex(hold_last(response, mask, count))
            for wave, response in sources
        )
        # This is torch.istft, which checks its window on the host and so waits for a GPU.
        frames = torch.fft.irfft(sum(others, first), self.n_fft) * self.window
        wave, weight = (
            overlap_add(one, self.hop).narrow(1, half, valid.size(1))
            for one in (frames, self.window.square().expand(1, count, -1))
        )
        return masked(wave / weight, valid)

    def _stft(self, wave: Tensor) -> Tensor:
        return torch.fft.rfft(wave.unfold(-1, len(self.window), self.hop) * self.window, self.n_fft)


class Postfilter(nn.Module):
    """Restores the contrast between mel bands, which regression to the mean has blurred.

    It moves each band away from the mean of those within `reach` of it, which is a share of all the bands.
    """

    contrast: Tensor

    def __init__(self, spectrum: Spectrum, reach: float) -> None:
        super().__init__()
        bands, (low, high) = torch.arange(spectrum.n_mels), _POSTFILTER_FROM_HZ
        near = (bands[:, None] - bands).abs() <= spectrum.n_mels * reach
        fade = ((spectrum.band_hz() - low) / (high - low)).clamp(0, 1)
        self.register_buffer("contrast", (torch.eye(spectrum.n_mels) - near / near.sum(dim=0)) * fade, persistent=False)

    def forward(self, log_mel: Tensor, strength: float) -> Tensor:
        return log_mel + strength * (log_mel @ self.contrast)


def minimum_phase(log_gain: Tensor, cepstrum_samples: float = np.inf) -> Tensor:
    """Return the phase (..., bins) of the filter with this log gain that rings after each pulse and not before.

    Only the first `cepstrum_samples` of the cepstrum count, so a small number follows just the smooth envelope.
    """
    cepstrum = torch.fft.irfft(log_gain)
    quefrency = torch.arange(cepstrum.size(-1), device=cepstrum.device)
    lifter = 2.0 * ((quefrency > 0) & (quefrency < min(cepstrum_samples, len(quefrency) / 2)))
    return torch.fft.rfft(cepstrum * lifter).imag.contiguous()


def frequency_response(log_gain: Tensor, phase: Tensor) -> Tensor:
    """Return exp(log_gain + i * phase), more quickly on a CPU than torch.polar does."""
    gain = log_gain.exp()
    return torch.complex(gain * phase.cos(), gain * phase.sin())


def _complex(values: Tensor) -> Tensor:
    """Make real values complex, since torch multiplies by a real number ten times as slowly as by a complex one."""
    return values if values.is_complex() else torch.complex(values, torch.zeros_like(values))
