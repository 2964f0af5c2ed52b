"""Locking a harmonic source to the glottal cycles of real speech.

A source that follows only the tracked pitch drifts against the real pulses. A loss can then say nothing about a
pulse's shape, and takes each harmonic that is slightly off for noise.
"""

import math

import torch
from torch import Tensor, nn

from decoder.layers.masking import interpolate_frames, masked

_WINDOW_HOPS = 4  # wide enough to keep the second harmonic of a low voice out


def locked_phase(phase: Tensor, wave: Tensor, voiced: Tensor, mask: Tensor) -> Tensor:
    """`phase` (B, T * hop) in radians, moved to that of the fundamental of `wave` where `voiced` (B, T, 1) is 1."""
    hop = phase.size(1) // mask.size(1)
    size = _WINDOW_HOPS * hop
    baseband = torch.stack([wave * phase.cos(), -wave * phase.sin()], dim=1)
    windows = nn.functional.pad(baseband, (size // 2, size // 2)).unfold(2, size, hop)[:, :, : mask.size(1)]
    cosine, sine = (windows * torch.hann_window(size, device=wave.device)).sum(dim=3).unbind(1)
    # Outside voiced frames the source runs on freely, as it does in synthesis, and catches up where they begin.
    offset = _held(torch.atan2(sine, cosine)[..., None], masked(voiced, mask) > 0)
    turn = _wrapped(offset.diff(dim=1, prepend=torch.zeros_like(offset[:, :1])))
    return _wrapped(phase + interpolate_frames(turn.cumsum(dim=1), mask, hop)[..., 0])


def _held(values: Tensor, known: Tensor) -> Tensor:
    """(B, T, 1), with the last known value in place of each unknown one."""
    index = torch.arange(values.size(1), device=values.device)[:, None]
    return values.gather(1, (index * known).cummax(dim=1).values)


def _wrapped(angle: Tensor) -> Tensor:
    return torch.remainder(angle + math.pi, 2 * math.pi) - math.pi
