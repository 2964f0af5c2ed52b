"""The causal encoder's input in training: another voice and room, with noise, at any level. Nothing is recorded."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from util.audio.core import RATE, SPEECH_LEVEL

_SPEEDS = (16 / 20, 16 / 18, 1.0, 1.0, 16 / 15, 16 / 14)  # they take pitch and formants along, as on a tape
_SHARES = {"late": 0.15, "absent": 0.04, "room": 0.4, "noise": 0.6, "narrow": 0.1}
_SNR_DB, _GAIN_DB, _DECAY_SECONDS = (3.0, 35.0), (-28.0, 12.0), (0.15, 0.9)
_CORNER_HZ, _OCTAVES = 60.0, 8
_SWELL_RATE = 500  # Hz at which the loudness of a noise is drawn


class Heard(NamedTuple):
    wave: Tensor  # (B, N) at 16 kHz
    speed: float
    onset: Tensor  # (B, 1) samples: the speech before it is left out, as before someone begins to talk


def resampled(wave: Tensor, rate: int, speed: float = 1.0) -> Heard:
    length = round(wave.size(1) * RATE / rate / speed)
    samples = torch.fft.irfft(torch.fft.rfft(wave, norm="forward"), length, norm="forward")
    return Heard(samples, wave.size(1) * RATE / rate / length, wave.new_zeros(len(wave), 1))


@torch.no_grad()
def augmented(wave: Tensor, rate: int) -> Heard:
    """From clean samples (B, N) at the standard level. One speed holds for the batch, which keeps it rectangular."""
    clean, speed, _ = resampled(wave, rate, _SPEEDS[int(torch.randint(len(_SPEEDS), ()))])
    draw, length = _Draws(clean), clean.size(1)
    onset = length * torch.where(draw.happens("absent"), 2, draw.happens("late") * draw.between(0, 0.6))
    speech = torch.fft.rfft(clean * (draw.samples >= onset))

    decay = torch.exp(-math.log(1000) / RATE * draw.samples / draw.between(*_DECAY_SECONDS))
    echo = _unit(torch.fft.rfft(torch.randn_like(clean) * decay) * draw.response(4)) * draw.decibels(-18, 4)
    echo = echo * draw.happens("room")
    speech = speech * (1 + echo) / (1 + echo.abs().square().mean(dim=1, keepdim=True)).sqrt()

    level = SPEECH_LEVEL / draw.decibels(*_SNR_DB) * (draw.happens("noise") | (onset > 0))
    top = torch.where(draw.happens("narrow"), draw.between(3400, 7000), 10 * RATE)
    microphone = draw.response(3) / (1 + (draw.hz / top).clamp_max(3) ** 24)
    heard = torch.fft.irfft((speech + torch.fft.rfft(level * _noise(clean, draw))) * microphone, length)
    return Heard((heard * draw.decibels(*_GAIN_DB)).clamp(-1, 1), speed, onset)


def _noise(speech: Tensor, draw: "_Draws") -> Tensor:
    """(B, N) at unit power: a mixture of steady or swelling noise, clatter, a machine's whine, and babble."""
    items, length = speech.shape
    slope = draw.hz.clamp_min(_CORNER_HZ) ** -draw.between(0, 1.2)
    steady = torch.fft.irfft(torch.fft.rfft(torch.randn_like(speech)) * slope * draw.response(8), length)
    swell = torch.randn(items, int(torch.randint(2, 24, ())), device=speech.device) * draw.between(-0.4, 0.8).relu()

    ticks = torch.arange(length * _SWELL_RATE // RATE + 2, device=speech.device)
    strikes = torch.rand(items, len(ticks), device=speech.device)
    strikes = (strikes < draw.between(1, 12) / _SWELL_RATE) * torch.rand_like(strikes) + 1e-4
    ringing = torch.exp(-ticks / (_SWELL_RATE * 0.002 * draw.decibels(0, 30)))
    rung = torch.fft.irfft(torch.fft.rfft(strikes) * torch.fft.rfft(ringing), len(ticks))
    clatter = torch.fft.irfft(torch.fft.rfft(torch.randn_like(speech)) * draw.response(10), length)

    phase = 2 * math.pi / RATE * 50 * 2 ** draw.between(0, 6) * draw.samples + draw.between(0, 2) * torch.sin(
        2 * math.pi / RATE * draw.between(0, 2) * draw.samples
    )
    whine = torch.stack([draw.between(0, 1) ** number * torch.sin(number * phase) for number in range(1, 5)]).sum(dim=0)
    # Backwards, so that it has no words.
    babble = torch.stack([speech.roll((n, n * length // 7), (0, 1)) for n in range(1, 6)]).sum(dim=0).flip(1)

    kinds = [
        (steady * _stretched(swell, length).exp(), 0.9),
        (clatter * _stretched(rung, length), 0.3),
        (whine, 0.2),
        (babble, 0.2),
    ]
    parts = [_unit(one) * draw.decibels(-20, 0) * ((draw.between(0, 1) < share) + 1e-2) for one, share in kinds]
    return _unit(torch.stack(parts).sum(dim=0))


class _Draws:
    """Random numbers (B, 1), one for each item of `wave` (B, N)."""

    def __init__(self, wave: Tensor) -> None:
        self._items, self._device = len(wave), wave.device
        self.samples = torch.arange(wave.size(1), device=wave.device)
        self.hz = torch.fft.rfftfreq(wave.size(1), 1 / RATE, device=wave.device)
        octaves = torch.log2(self.hz.clamp_min(_CORNER_HZ) / _CORNER_HZ)
        self._bands = (1 - (octaves - torch.arange(_OCTAVES + 1, device=wave.device)[:, None]).abs()).relu()

    def between(self, low: float, high: float) -> Tensor:
        return low + (high - low) * torch.rand(self._items, 1, device=self._device)

    def decibels(self, low: float, high: float) -> Tensor:
        """As a ratio of amplitudes."""
        return 10 ** (self.between(low, high) / 20)

    def happens(self, what: str) -> Tensor:
        return self.between(0, 1) < _SHARES[what]

    def response(self, decibels: float) -> Tensor:
        """Smooth gains (B, bins) with this deviation."""
        gains = torch.randn(self._items, len(self._bands), device=self._device) @ self._bands
        return (gains * (decibels * math.log(10) / 20)).exp()


def _unit(values: Tensor) -> Tensor:
    return values / (values.abs().square().mean(dim=1, keepdim=True).sqrt() + 1e-12)


def _stretched(values: Tensor, length: int) -> Tensor:
    return nn.functional.interpolate(values[:, None], length, mode="linear")[:, 0]
