"""The noise gate of a stream, and the gain by which its output follows the talker's level. Time is in steps."""

from typing import NamedTuple

import torch
from torch import Tensor

from model.live.f0 import Notes
from util.audio.core import PEAK_LIMIT, SPEECH_LEVEL

DEFAULT_THRESHOLD = -55.0  # dBFS
_OPENS_AT, _CLOSES_AT = 3.5, 0.5  # logits of voice activity; traffic, wind and breath stay below the first
_HOLD_STEPS, _CLOSING_STEPS, _THRESHOLD_STEPS = 8, 4, 30
_LEAST_NOISE, _NOISE_RISE, _ABOVE_NOISE = 1e-6, 1.007, 16.0  # powers; the noise floor rises by 1.5 dB a second
_KEPT = 0.85  # of the levels from step to step
# The decoder's output is not lifted to the source's from below these powers. It takes a long note for a pause.
_PAUSE, _SUNG_PAUSE = 3e-3 * SPEECH_LEVEL**2, 1e-6 * SPEECH_LEVEL**2
_SUNG_FALL = 2.0  # in power; the decoder may drop by 40 dB from one note to the next
_HEADROOM = 0.8  # in power, so that errors of the gain do not make a sound louder
_KNEE = 0.7  # of the limiter


class Gate(NamedTuple):
    """Each field is a scalar."""

    noise: Tensor  # the power of the noise floor, above _LEAST_NOISE
    audible: Tensor  # steps for which the input still counts as above the threshold
    hold: Tensor  # steps until the gate has closed

    def after(self, power: Tensor, threshold: Tensor, speech: Tensor, notes: Notes) -> "Gate":
        """Take in one step's power and the logit that it is speech."""
        noise = torch.minimum((self.noise + _LEAST_NOISE) * _NOISE_RISE, power.clamp_min(_LEAST_NOISE))
        audible = torch.maximum(self.audible - 1, _THRESHOLD_STEPS * (power > threshold).float())
        is_speech = (speech > _OPENS_AT) | ((speech > _CLOSES_AT) & self.is_open)
        is_voice = (is_speech | (notes.is_vocal & (power > _ABOVE_NOISE * noise))) & (audible > 0)
        hold = torch.maximum(self.hold - 1, (_HOLD_STEPS + _CLOSING_STEPS) * is_voice.float())
        hold = torch.where(notes.is_machine, (self.hold - 1).clamp(0, _CLOSING_STEPS), hold)
        return Gate(noise - _LEAST_NOISE, audible, hold)

    @property
    def is_open(self) -> Tensor:
        return self.hold > _CLOSING_STEPS


class Level(NamedTuple):
    """The recent power of the input and of the decoder's output, and the gain between them. Each is a scalar."""

    source: Tensor
    own: Tensor
    gain: Tensor

    def after(self, source: Tensor, own: Tensor, gate: Gate, is_sung: Tensor) -> "Level":
        """Take in the powers of one step's input and output."""
        before = torch.where(is_sung, self.own.minimum(_SUNG_FALL * own), self.own)
        source, own = source + _KEPT * (self.source - source), own + _KEPT * (before - own)
        opening, pause = (gate.hold / _CLOSING_STEPS).clamp_max(1), torch.where(is_sung, _SUNG_PAUSE, _PAUSE)
        return Level(source, own, (_HEADROOM * source / (own + pause)).sqrt() * opening)


def limited(wave: Tensor) -> Tensor:
    within, room = wave.clamp(-_KNEE, _KNEE), PEAK_LIMIT - _KNEE
    return within + room * torch.tanh((wave - within) / room)
