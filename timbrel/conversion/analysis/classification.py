"""Classifying a source's frames: as a voice or as music, effects and machines, and a voice as spoken or sung.

What is taken for background is passed through, so a mistake that way leaks the source's voice. Doubt counts as a voice.
"""

import numpy as np
from scipy.ndimage import binary_propagation, find_objects, label, maximum_filter1d, median_filter, minimum_filter1d

from util.audio.core import SILENT_LEVEL, active_power
from util.audio.features import PITCH, VOICED
from util.audio.vad import above_room_noise, smoothed, widened, window_frames

_CERTAIN, _SURE, _SOME_SPEECH, _LIKELY = 0.9, 0.35, 0.2, 0.08  # Silero's probability
_SURE_SECONDS = 0.1  # on both sides; music gets short bursts of a high probability
_MOVE_SECONDS, _STILL_CENTS, _HELD_CENTS = 0.05, 5.0, 50.0
_STEP_SECONDS, _LOWEST_CRY_HZ = 0.02, 130.0
_SLOWEST_GLIDE, _FASTEST_GLIDE = 500.0, 8000.0  # cents a second; a leap to another note is faster
_CUE_SECONDS, _MARGIN_SECONDS = 0.5, 0.3  # on both sides
_LONGEST_LAUGH_SECONDS = 2.5  # the cues may miss a laugh or a sigh, which are shorter than most other sounds
_SHORTEST_EFFECT_SECONDS = 0.3

# Shares of the frames, or of the voiced ones.
_WAVERING, _SOME_WAVERING, _LITTLE_WAVERING, _NO_WAVERING = 0.4, 0.15, 0.12, 0.04
_VOWEL, _MUCH_VOWEL, _SOME_VOWEL = 0.8, 0.4, 0.2
_STILL, _HELD, _GLIDING, _CHORDS = 0.6, 0.8, 0.4, 0.15
_LEAST_SUNG, _LEAST_CRIED = 0.4, 0.25

# Ratios of power: to that of the recording, of the frame, and of the quietest frames.
_AUDIBLE, _TONES, _ABOVE_QUIETEST = 0.03, 0.02, 10.0

_NOTE_SECONDS, _NOTE_CENTS = 0.3, 70.0  # the F0 of a note stays within this, once its vibrato is averaged out
_VIBRATO_SECONDS = 0.16
_PAUSE_SECONDS, _SHORT_PHRASE_SECONDS, _SHORTEST_SONG_SECONDS = 0.3, 1.0, 1.5
_SOME_NOTES, _MANY_NOTES, _MOSTLY = 0.15, 0.33, 0.7  # shares of the voiced frames


def heard_voice(cues: np.ndarray, prosody: np.ndarray, period: float) -> np.ndarray:
    """Mark the frames (T,) in which there is evidence of speech, singing, laughing or crying."""
    is_voiced, cents = prosody[:, VOICED] > 0, 1200 * np.log2(prosody[:, PITCH])
    # A laugh or a scream glides too fast to show its harmonics. A drum glides too, but lower.
    step = max(1, round(_STEP_SECONDS / period))
    speed = np.abs(np.roll(cents, step) - cents) / (step * period)
    is_high = is_voiced & np.roll(is_voiced, step) & (prosody[:, PITCH] > _LOWEST_CRY_HZ)
    is_glide = is_high & (speed > _SLOWEST_GLIDE) & (speed < _FASTEST_GLIDE)
    is_note = is_voiced & (np.abs(cents - median_filter(cents, window_frames(_CUE_SECONDS, period))) < _HELD_CENTS)
    voiced, wavers, vowel, glides, held = (
        smoothed(one, _CUE_SECONDS, period) for one in (is_voiced, cues["wavers"], cues["is_vowel"], is_glide, is_note)
    )
    wavering, gliding = wavers / np.maximum(voiced, _LEAST_SUNG), glides / np.maximum(voiced, _LEAST_CRIED)
    is_vocal = (wavering > _WAVERING) | (vowel > _VOWEL) | (gliding > _GLIDING)
    # Music under a held note hides much of its waver.
    is_vocal |= (held > _HELD) & (wavering > _SOME_WAVERING) & (vowel > _SOME_VOWEL)
    is_vocal = binary_propagation(is_vocal, mask=is_vocal | (held > _HELD) | (wavering > _SOME_WAVERING))
    return (is_voiced & is_vocal) | _heard_speech(cues, _is_still(prosody, period), period)


def clear_speech(cues: np.ndarray, period: float) -> np.ndarray:
    """Mark the frames (T,) of phrases in which Silero is at some point certain of speech."""
    is_certain = minimum_filter1d(cues["speech"], window_frames(_SURE_SECONDS, period), mode="nearest") > _CERTAIN
    return binary_propagation(is_certain, mask=cues["speech"] > _SOME_SPEECH)


def _is_still(prosody: np.ndarray, period: float) -> np.ndarray:
    cents = 1200 * np.log2(prosody[:, PITCH])
    return (prosody[:, VOICED] > 0) & (np.abs(np.roll(cents, round(_MOVE_SECONDS / period)) - cents) < _STILL_CENTS)


def _heard_speech(cues: np.ndarray, is_still: np.ndarray, period: float) -> np.ndarray:
    """Mark the frames (T,) where Silero hears speech, except the onsets of steady tones, which it takes for vowels."""
    is_sure = minimum_filter1d(cues["speech"], window_frames(_SURE_SECONDS, period), mode="nearest") > _SURE
    is_spoken = np.zeros(len(cues), bool)
    for (run,) in find_objects(label(cues["speech"] > _LIKELY)[0]):
        chords, vowel, wavers = (cues[name][run].mean() for name in ("is_chord", "is_vowel", "wavers"))
        # Among chords, a still F0 may be that of music over speech.
        is_tone = (is_still[run].mean() > _STILL and chords < _CHORDS) or (
            vowel > _MUCH_VOWEL and wavers < _NO_WAVERING
        )
        is_spoken[run] = is_sure[run].any() and not is_tone
    return is_spoken


def find_background(
    sound: np.ndarray, heard: np.ndarray, power: np.ndarray, cues: np.ndarray, prosody: np.ndarray, period: float
) -> np.ndarray:
    """Mark the frames (T,) of stretches that are loud or hold `sound`, and are surely no voice."""
    audible, background = sound | (power > _AUDIBLE * active_power(power)), np.zeros(len(sound), bool)
    is_still = _is_still(prosody, period)
    # A drum or a keyboard leaves gaps, and is one stretch all the same.
    stretches, _ = label(widened(audible, _MARGIN_SECONDS, period) & ~widened(heard, _MARGIN_SECONDS, period))
    for (stretch,) in find_objects(stretches):
        if (own := audible[stretch]).any():
            seconds, found = np.ptp(np.flatnonzero(own)) * period, cues[stretch][own]
            may_be_voice = found["wavers"].mean() > _LITTLE_WAVERING or found["speech"].mean() > _SOME_SPEECH
            is_music = found["is_chord"].mean() > _CHORDS and not may_be_voice
            is_whine = is_still[stretch][own].mean() > _STILL and found["wavers"].mean() < _NO_WAVERING
            least = _SHORTEST_EFFECT_SECONDS if is_music or is_whine else _LONGEST_LAUGH_SECONDS
            background[stretch] = seconds > least
    return background


def has_music_or_effects(background: np.ndarray, power: np.ndarray, cues: np.ndarray, period: float) -> bool:
    """Whether the `background` (T,) is more than a steady noise that goes on under the voice too."""
    quietest = np.percentile(others, 2) if len(others := power[~background & (power > SILENT_LEVEL**2)]) else np.inf
    stands_out = above_room_noise(power) | (power > _ABOVE_QUIETEST * quietest) | (cues["tones"] > _TONES * power)
    return bool((background & stands_out).sum() * period > _SHORTEST_EFFECT_SECONDS)


def find_singing(prosody: np.ndarray, voice: np.ndarray, period: float) -> np.ndarray:
    """Mark the frames (T,) of sung phrases, which are those where much of the F0 is held in notes."""
    is_voiced, note = voice & (prosody[:, VOICED] > 0), window_frames(_NOTE_SECONDS / 2, period)
    cents = smoothed(1200 * np.log2(prosody[:, PITCH]), _VIBRATO_SECONDS / 2, period)
    is_steady = maximum_filter1d(cents, note) - minimum_filter1d(cents, note) < _NOTE_CENTS
    is_note = is_steady & minimum_filter1d(is_voiced, note)
    phrases, count = label(widened(is_voiced, _PAUSE_SECONDS / 2, period))
    held, voiced = (
        np.bincount(phrases, one, count + 1) * period for one in (maximum_filter1d(is_note, note), is_voiced)
    )
    has_notes, is_sung = held > _SOME_NOTES * voiced, np.zeros(count + 1, bool)
    # A short phrase says little, so it does not end a song.
    for (run,) in find_objects(label(has_notes | (voiced < _SHORT_PHRASE_SECONDS))[0]):
        if len(own := run.start + np.flatnonzero(held[run] > _MANY_NOTES * voiced[run])):
            song = slice(own[0], own[-1] + 1)
            notes, seconds = held[song].sum(), voiced[song].sum()
            # Among speech, one drawn-out word is no song.
            is_enough = notes > _SHORTEST_SONG_SECONDS or seconds > _MOSTLY * voiced.sum()
            is_sung[song] = is_enough and notes > _MANY_NOTES * (seconds + _SHORT_PHRASE_SECONDS)
    # A quick line of a song holds no note, and must stay in its key all the same.
    return is_sung[phrases] | (voiced[is_sung].sum() > _MOSTLY * voiced.sum())
