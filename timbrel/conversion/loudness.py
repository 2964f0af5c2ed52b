"""Giving a converted chunk the loudness of its source."""

import numpy as np

from util.audio.core import SILENT_LEVEL
from util.audio.spectrum import Spectrum
from util.audio.vad import MARGIN_SECONDS, frame_power, smoothed, speech_power, widened

_FADE_SECONDS = 0.03
_PHRASE_SECONDS = 0.5  # on both sides. Faster changes belong to the target's way of speaking.
_STEADYING = 0.01  # of the speech's power, added on both sides so that the gain rests in pauses
_SLACK_SECONDS, _MOST_IN_A_PAUSE = 0.04, 2.0  # times the source's power


def match_loudness(wave: np.ndarray, power: np.ndarray, voice: np.ndarray, spectrum: Spectrum) -> np.ndarray:
    """`wave` as loud, phrase by phrase, as the source's frames of `power` (T,), and silent away from its `voice`."""
    period, frames = spectrum.clock.period, -(-len(wave) // spectrum.hop_length)
    nearest = np.linspace(0, len(power) - 1, frames).round().astype(int)  # a decoder may have chosen another length
    power, voice = power[nearest], voice[nearest]
    own = frame_power(wave, spectrum, frames).astype(np.float64)
    if not voice.any() or speech_power(own, voice, period) <= SILENT_LEVEL**4:
        return np.zeros_like(wave)
    wanted, near = speech_power(power, voice, period), widened(voice, MARGIN_SECONDS, period)

    def phrases(values: np.ndarray) -> np.ndarray:
        once = smoothed(values * near, _PHRASE_SECONDS / 2, period)
        return smoothed(once, _PHRASE_SECONDS / 2, period) + _STEADYING * wanted

    def overall(gain: np.ndarray) -> np.ndarray:
        return gain * wanted / max(speech_power(own * gain, voice, period), SILENT_LEVEL**4)

    # Gains of power, until the last line.
    gain = overall(np.ones(frames))
    gain = overall(gain * phrases(power) / phrases(own * gain))
    ceiling = _MOST_IN_A_PAUSE * widened(power, _SLACK_SECONDS, period) / np.maximum(own * gain, 1e-30)
    share = np.where(widened(voice, _SLACK_SECONDS, period), 1, np.minimum(ceiling, 1) * near)
    gain = overall(gain * smoothed(np.sqrt(share), _FADE_SECONDS, period) ** 2)
    centres = np.arange(frames) * spectrum.hop_length + spectrum.first_centre
    return (wave * np.interp(np.arange(len(wave)), centres, np.sqrt(gain))).astype(np.float32)
