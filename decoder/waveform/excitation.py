"""The harmonic excitation: an oscillator that follows the F0, its pulse train, and locking it to real speech."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from decoder.layers.masking import hold_last, interpolate_frames, masked
from util.devices import as_float64

_LOCK_HOPS = 4  # a window this wide keeps the second harmonic of a low voice out


class Cycle(NamedTuple):
    """The oscillator's frequency and phase at each sample, both (B, T * hop)."""

    hz: Tensor
    phase: Tensor  # in radians, within pi of zero


def oscillate(f0: Tensor, turns: Tensor, hop: int, sample_rate: int, lead: int = 0) -> tuple[Cycle, Tensor]:
    """Glide linearly through the frequencies `f0` (B, T + 1) in T hops, from the phase `turns` (B, 1) in float64.

    The glide runs `lead` samples early: with 0 a hop starts on its first F0, and with 1 it ends on its second.
    The second result is the phase in turns from which the next block goes on.
    """
    start, samples = f0[:, :-1, None], torch.arange(hop, device=f0.device)
    hz = start + (f0[:, 1:, None] - start) * ((samples + lead) / hop)
    # Float32 would lose the phase within seconds, but only the sum over hops needs float64.
    ends = turns + (as_float64(start[..., 0] + hz[..., -1]) * (hop / sample_rate / 2)).cumsum(dim=1)
    starts = torch.cat([turns, ends[:, :-1]], dim=1).frac().float().to(f0.device)
    phase = starts[..., None] + (start + hz) * ((samples + 1) / (2 * sample_rate))
    return Cycle(hz.flatten(1), 2 * math.pi * (phase - phase.round()).flatten(1)), ends[:, -1:].frac()


def pitch_phase(pitch: Tensor, mask: Tensor, hop: int, sample_rate: int) -> Cycle:
    """Run the oscillator over a padded batch of F0 contours (B, T) in Hz, from a phase of zero."""
    held = hold_last(pitch[..., None], mask, pitch.size(1) + 1)[..., 0]
    return oscillate(held, as_float64(pitch.new_zeros(len(pitch), 1)), hop, sample_rate)[0]


def pulse_train(hz: Tensor, phase: Tensor, sample_rate: int) -> Tensor:
    """Sum all harmonics below Nyquist at equal strength and unit power. `phase` must lie within pi of zero."""
    count = (sample_rate / 2 / hz).floor().clamp_min(1)
    turns = phase / (2 * math.pi)
    # This is the closed form of cos(x) + ... + cos(count * x).
    dirichlet = (count + 0.5) * torch.sinc((2 * count + 1) * turns) / torch.sinc(turns)
    return (dirichlet - 0.5) * (2 / count).sqrt()


def phase_locked(cycle: Cycle, wave: Tensor, voiced: Tensor, mask: Tensor) -> Cycle:
    """Move the oscillator's phase to that of the fundamental of `wave` (B, T * hop), where `voiced` (B, T, 1) is 1.

    An excitation that follows only the tracked F0 drifts against the real glottal pulses. A loss can then say nothing
    about a pulse's shape, and takes each harmonic that is slightly off for noise.
    """
    hop = wave.size(1) // mask.size(1)
    size = _LOCK_HOPS * hop
    baseband = torch.stack([wave * cycle.phase.cos(), -wave * cycle.phase.sin()], dim=1)
    windows = nn.functional.pad(baseband, (size // 2, size // 2)).unfold(2, size, hop)[:, :, : mask.size(1)]
    cosine, sine = (windows * torch.hann_window(size, device=wave.device)).sum(dim=3).unbind(1)
    # In unvoiced frames the oscillator runs freely, as it does in synthesis, and it catches up where they end.
    frames = torch.arange(mask.size(1), device=mask.device)[:, None]
    last_voiced = (frames * (masked(voiced, mask) > 0)).cummax(dim=1).values
    offset = torch.atan2(sine, cosine)[..., None].gather(1, last_voiced)
    unwrapped = _wrapped(offset.diff(dim=1, prepend=torch.zeros_like(offset[:, :1]))).cumsum(dim=1)
    return Cycle(cycle.hz, _wrapped(cycle.phase + interpolate_frames(unwrapped, mask, hop)[..., 0]))


def band_weights(position: np.ndarray, bands: int) -> Tensor:
    """Return the matrix (bands, N) that interpolates linearly from bands to N fractional `position`s among them."""
    return torch.tensor(np.maximum(0, 1 - np.abs(position - np.arange(bands)[:, None])), dtype=torch.float32)


def _wrapped(angle: Tensor) -> Tensor:
    return torch.remainder(angle + math.pi, 2 * math.pi) - math.pi
