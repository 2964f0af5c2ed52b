"""Periodic signals at a given pitch."""

import math

import torch
from torch import Tensor

from decoder.layers.masking import interpolate_frames


def pitch_phase(pitch: Tensor, mask: Tensor, hop: int, sample_rate: int) -> tuple[Tensor, Tensor]:
    """From Hz (B, T), each sample's frequency in Hz and its phase in radians, both (B, T * hop)."""
    hz = interpolate_frames(pitch[..., None], mask, hop)[..., 0]
    # Float32 would lose the phase within seconds.
    turns = (hz.double() / sample_rate).cumsum(dim=1)
    return hz, 2 * math.pi * (turns - turns.round()).float()


def pulse_train(hz: Tensor, phase: Tensor, sample_rate: int) -> Tensor:
    """All harmonics below Nyquist at equal strength and unit power. `phase` lies within pi of zero."""
    count = (sample_rate / 2 / hz).floor().clamp_min(1)
    turns = phase / (2 * math.pi)
    # The closed form of cos(x) + ... + cos(count * x).
    dirichlet = (count + 0.5) * torch.sinc((2 * count + 1) * turns) / torch.sinc(turns)
    return (dirichlet - 0.5) * (2 / count).sqrt()
