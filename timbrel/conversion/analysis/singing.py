"""Telling singing from speech, phrase by phrase, by the F0 contour."""

import numpy as np
from scipy.ndimage import find_objects, label, maximum_filter1d, minimum_filter1d

from util.audio.features import PITCH, VOICED
from util.audio.vad import smoothed, widened, window_frames

_NOTE_SECONDS, _NOTE_CENTS = 0.3, 70.0  # the F0 of a note stays within this, once its vibrato is averaged out
_VIBRATO_SECONDS = 0.16
_PAUSE_SECONDS, _SHORT_PHRASE_SECONDS, _SHORTEST_SONG_SECONDS = 0.3, 1.0, 1.5
_SOME_NOTES, _MANY_NOTES, _MOSTLY = 0.15, 0.33, 0.7  # shares of the voiced frames


def find_singing(prosody: np.ndarray, voice: np.ndarray, period: float) -> np.ndarray:
    """Mark the frames (T,) of sung phrases, which are those where much of the F0 is held in notes."""
    is_voiced, note = voice & (prosody[:, VOICED] > 0), window_frames(_NOTE_SECONDS / 2, period)
    cents = smoothed(1200 * np.log2(prosody[:, PITCH]), _VIBRATO_SECONDS / 2, period)
    is_note = (maximum_filter1d(cents, note) - minimum_filter1d(cents, note) < _NOTE_CENTS) & minimum_filter1d(
        is_voiced, note
    )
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
