"""The denoiser's pitch inputs: where in its period each sample lies, and the samples whole periods away."""

import math

import torch
from torch import Tensor, nn

from decoder.layers.masking import interpolate_frames
from decoder.waveform.excitation import phase_locked, pitch_phase, pulse_train
from util.audio.spectrum import Spectrum
from util.batch import Batch

_ECHO_PERIODS = (1, 2, 3)
SOURCE_CHANNELS = 3 + len(_ECHO_PERIODS)


def pitch_source(batch: Batch, spectrum: Spectrum, locked_to: Tensor | None = None) -> Tensor:
    """Return (B, T * hop, 5): a pulse train, a cosine and a sine at the F0, the period in samples, and the voicing.

    In training it is `locked_to` the fundamental of the real samples (B, T * hop). At a phase of its own it would say
    nothing about any one sample, and the denoiser would learn to ignore it.
    """
    hop, rate = spectrum.hop_length, spectrum.sample_rate
    cycle = pitch_phase(batch.pitch, batch.mask, hop, rate)
    hz, phase = cycle if locked_to is None else phase_locked(cycle, locked_to, batch.voiced[..., None], batch.mask)
    voiced = interpolate_frames(batch.voiced[..., None], batch.mask, hop)[..., 0]
    return torch.stack([pulse_train(hz, phase, rate), phase.cos(), phase.sin(), rate / hz, voiced], dim=2)


def periodic_signals(noisy: Tensor, source: Tensor) -> Tensor:
    """Return the source's three waves and `noisy` (B, N) whole periods away, as (B, N, SOURCE_CHANNELS).

    They are zero where the speech is unvoiced. A small stack of fixed dilations cannot find those samples itself, and
    without them its output is a whisper.
    """
    waves, period, voiced = source.split([3, 1, 1], dim=2)
    lags = torch.cat([period * periods for periods in _ECHO_PERIODS], dim=2).flatten(1)
    here = torch.arange(noisy.size(1), device=noisy.device).repeat_interleave(len(_ECHO_PERIODS))
    bordered = nn.functional.pad(noisy, (1, 1))

    def shifted(lag: Tensor) -> Tensor:
        whole = lag.floor()
        first, second = (
            bordered.gather(1, (here + whole.long() + side).clamp(0, noisy.size(1) + 1)) for side in (1, 2)
        )
        return torch.lerp(first, second, lag - whole)

    echoes = (shifted(lags) + shifted(-lags)).unflatten(1, (-1, len(_ECHO_PERIODS))) * math.sqrt(0.5)
    return torch.cat([waves, echoes], dim=2) * voiced
