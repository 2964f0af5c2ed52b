"""Giving a converted chunk the loudness of its source."""

import numpy as np
from scipy.ndimage import find_objects, label, uniform_filter1d

from util.audio.core import SILENT_LEVEL
from util.audio.spectrum import Spectrum
from util.audio.vad import MARGIN_SECONDS, frame_power, smoothed, speech_power, widened

_FADE_SECONDS = 0.03
_PHRASE_SECONDS = 0.5  # on both sides. Faster changes belong to the target's way of speaking.
_STEADYING = 0.01  # of the speech's power, added on both sides so that the gain rests in pauses
_SLACK_SECONDS = 0.04  # by which the output's timing may differ from the source's
_MOST_IN_A_PAUSE = 2.0  # the output's power, as a multiple of the source's
_QUIET_PEAK, _SHORTEST_PHRASE_SECONDS = 0.1, 0.3  # a phrase is quiet if it stays below this share of the speech's power
_TAIL = 100.0  # times a quiet phrase's median power, above which a frame belongs to a loud neighbour
_MOST_LIFT = 10.0  # the greatest gain in power for a quiet phrase


def match_loudness(wave: np.ndarray, power: np.ndarray, voice: np.ndarray, spectrum: Spectrum) -> np.ndarray:
    """Scale `wave` (N,) to the source's `power` (T,) phrase by phrase, and silence it away from the `voice` (T,)."""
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

    # These are gains of power. Only the last line takes their square root.
    gain = overall(np.ones(frames))
    gain = overall(gain * phrases(power) / phrases(own * gain))
    ceiling = _MOST_IN_A_PAUSE * widened(power, _SLACK_SECONDS, period) / np.maximum(own * gain, 1e-30)
    share = np.where(widened(voice, _SLACK_SECONDS, period), 1, np.minimum(ceiling, 1) * near)
    gain = overall(gain * smoothed(np.sqrt(share), _FADE_SECONDS, period) ** 2)
    gain *= _quiet_phrase_gains(own * gain, power, voice, wanted, period)
    centres = np.arange(frames) * spectrum.hop_length + spectrum.first_centre
    return (wave * np.interp(np.arange(len(wave)), centres, np.sqrt(gain))).astype(np.float32)


def gated(wave: np.ndarray, voice: np.ndarray, spectrum: Spectrum) -> np.ndarray:
    """Silence `wave` (N,) away from the source's `voice` (T,), and keep the decoder's own loudness elsewhere."""
    gain = smoothed(widened(voice, MARGIN_SECONDS, spectrum.clock.period), _FADE_SECONDS, spectrum.clock.period)
    return (wave * np.interp(np.linspace(0, len(gain) - 1, len(wave)), np.arange(len(gain)), gain)).astype(np.float32)


def _quiet_phrase_gains(
    own: np.ndarray, power: np.ndarray, voice: np.ndarray, speech: float, period: float
) -> np.ndarray:
    """Return power gains (T,) that match the phrases far below `speech`, which _STEADYING leaves uncorrected."""
    runs, _ = label(widened(power, 2 * _FADE_SECONDS, period) < _QUIET_PEAK * speech)
    gain = np.ones(len(power))
    for (run,) in find_objects(runs):
        if (sounding := voice[run]).sum() * period < _SHORTEST_PHRASE_SECONDS:
            continue
        # The edges hold the tails of the loud phrases beside it.
        inner = sounding & (power[run] < _TAIL * np.median(power[run][sounding]))
        wanted, found = (smoothed(one[run] * inner, 2 * _PHRASE_SECONDS, period) for one in (power, own))
        rest = _STEADYING * power[run][inner].sum() / max(inner.sum(), 1) + 1e-30
        whole = (wanted.sum() + 1e-30) / (found.sum() + 1e-30)
        gain[run] = np.minimum((wanted + rest) / (found + rest / whole), _MOST_LIFT)
    return np.exp(uniform_filter1d(np.log(gain), 2 * round(_FADE_SECONDS / period) + 1))
