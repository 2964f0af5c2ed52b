"""Telling a voice from music, effects and machines.

What is taken for background is passed through, so a mistake that way leaks the source's voice. Doubt counts as a voice.
"""

import numpy as np
from scipy.ndimage import binary_propagation, find_objects, label, median_filter, minimum_filter1d

from util.audio.core import SILENT_LEVEL, active_power
from util.audio.features import PITCH, VOICED
from util.audio.vad import above_room_noise, smoothed, widened, window_frames

_SURE, _LIKELY, _SURE_SECONDS = 0.5, 0.15, 0.1  # music gets short bursts of a high probability
_MOVE_SECONDS, _STILL_CENTS = 0.05, 5.0
_STEP_SECONDS, _LOWEST_CRY_HZ = 0.02, 130.0
_SLOWEST_GLIDE, _FASTEST_GLIDE = 500.0, 8000.0  # cents a second; a leap to another note is faster
_CUE_SECONDS = 0.5  # on both sides. The next three lines are shares of the frames, or the voiced frames, within that.
_WAVERING, _STILL_WAVERING, _NOT_WAVERING = 0.4, 0.15, 0.05  # singing begins at the first, and lasts to the second
_VOWEL, _SOME_VOWEL, _GLIDING = 0.8, 0.2, 0.4
_LEAST_SUNG, _LEAST_CRIED = 0.4, 0.25
_HELD_SECONDS, _HELD_CENTS, _HELD = 0.75, 50.0, 0.8  # on both sides; from the median F0; a share of the frames
_AUDIBLE = 0.03  # a share of the recording's power
_MARGIN_SECONDS = 0.3
_LONGEST_LAUGH_SECONDS = 2.5  # the cues may miss a laugh or a sigh, which are shorter than most other sounds
_SHORTEST_EFFECT_SECONDS, _ABOVE_QUIETEST = 0.3, 10.0
_CHORDS = 0.02  # the share of power in held tones from which a shorter sound is music


def heard_voice(cues: np.ndarray, prosody: np.ndarray, period: float) -> np.ndarray:
    """The frames (T,) in which there is evidence of speech, singing, laughing or crying."""
    is_voiced, cents = prosody[:, VOICED] > 0, 1200 * np.log2(prosody[:, PITCH])
    is_still = is_voiced & (np.abs(np.roll(cents, round(_MOVE_SECONDS / period)) - cents) < _STILL_CENTS)
    is_sure = minimum_filter1d(cues["speech"], window_frames(_SURE_SECONDS, period), mode="nearest") > _SURE
    is_spoken = np.zeros(len(cues), bool)
    for (run,) in find_objects(label(cues["speech"] > _LIKELY)[0]):
        # The model takes the onset of a steady tone for a vowel.
        is_spoken[run] = is_sure[run].any() and is_still[run].mean() < 0.6

    # A laugh or a scream glides too fast to show its harmonics. A drum glides too, but lower.
    step = max(1, round(_STEP_SECONDS / period))
    speed = np.abs(np.roll(cents, step) - cents) / (step * period)
    is_high = is_voiced & np.roll(is_voiced, step) & (prosody[:, PITCH] > _LOWEST_CRY_HZ)
    shares = is_voiced, cues["wavers"], cues["is_vowel"], is_high & (speed > _SLOWEST_GLIDE) & (speed < _FASTEST_GLIDE)
    voiced, wavers, vowel, glides = (smoothed(one, _CUE_SECONDS, period) for one in shares)
    wavering, gliding = wavers / np.maximum(voiced, _LEAST_SUNG), glides / np.maximum(voiced, _LEAST_CRIED)
    is_vocal = (wavering > _WAVERING) | (vowel > _VOWEL) | (gliding > _GLIDING)
    # Music under a long note hides much of its waver.
    is_near = np.abs(cents - median_filter(cents, window_frames(_HELD_SECONDS, period))) < _HELD_CENTS
    is_held = smoothed(is_voiced & is_near, _HELD_SECONDS, period) > _HELD
    is_vocal |= is_held & (wavering > _STILL_WAVERING) & (vowel > _SOME_VOWEL)
    may_be_vocal = is_vocal | is_held | (wavering > _STILL_WAVERING)
    return is_spoken | (is_voiced & binary_propagation(is_vocal, mask=may_be_vocal))


def find_background(
    sound: np.ndarray, heard: np.ndarray, power: np.ndarray, cues: np.ndarray, period: float
) -> np.ndarray:
    """The frames (T,) of stretches that are loud or hold `sound`, and are surely no voice."""
    audible, background = sound | (power > _AUDIBLE * active_power(power)), np.zeros(len(sound), bool)
    # A drum or a keyboard leaves gaps, and is one stretch all the same.
    stretches, _ = label(widened(audible, _MARGIN_SECONDS, period) & ~widened(heard, _MARGIN_SECONDS, period))
    for (stretch,) in find_objects(stretches):
        if (own := audible[stretch]).any():
            is_long = np.ptp(np.flatnonzero(own)) * period > _LONGEST_LAUGH_SECONDS
            has_chords = np.median(cues["tones"][stretch][own] / power[stretch][own]) > _CHORDS
            is_still = cues["wavers"][stretch][own].mean() < _NOT_WAVERING
            background[stretch] = is_long or (has_chords and is_still)
    return background


def has_music_or_effects(background: np.ndarray, power: np.ndarray, cues: np.ndarray, period: float) -> bool:
    """Whether the `background` (T,) is more than a steady noise that goes on under the voice too."""
    quietest = np.percentile(others, 2) if len(others := power[~background & (power > SILENT_LEVEL**2)]) else np.inf
    stands_out = above_room_noise(power) | (power > _ABOVE_QUIETEST * quietest) | (cues["tones"] > _CHORDS * power)
    return bool((background & stands_out).sum() * period > _SHORTEST_EFFECT_SECONDS)
