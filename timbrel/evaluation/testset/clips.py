"""Reading recordings as clips that the evaluation models can take whole."""

import math
from collections.abc import Iterable, Iterator

from dataset.recordings import Recording
from timbrel.evaluation.models.whisper import WINDOW_SECONDS
from util.audio.core import Audio
from util.audio.decoding import UnreadableAudioError
from util.audio.reader import read_audio
from util.audio.vad import MIN_SECONDS
from util.log import log

REFERENCE_SECONDS = 90  # of a target's speech, for a system that converts by reference


def read_clip(recording: Recording) -> tuple[Audio, str | None]:
    """Return a recording's audio and transcript. A long one is cut to Whisper's window, and loses its transcript."""
    audio = _read_speech(recording, WINDOW_SECONDS + 1)
    if audio.seconds <= WINDOW_SECONDS:
        return audio, recording.text
    opening = Audio(audio.samples[: WINDOW_SECONDS * audio.rate].copy(), audio.rate)
    if opening.level() == 0:
        raise UnreadableAudioError(recording.path, f"its first {WINDOW_SECONDS} seconds are silent")
    return opening, None


def is_cut(recording: Recording) -> bool:
    return _read_speech(recording, WINDOW_SECONDS + 1).seconds > WINDOW_SECONDS


def is_usable(recording: Recording) -> bool:
    try:
        read_clip(recording)
    except UnreadableAudioError as error:
        log.warning(f"{error} Skipping it.")
        return False
    return True


def speech_up_to(seconds: float, recordings: Iterable[Recording]) -> Iterator[tuple[Recording, Audio]]:
    """Yield recordings with their audio until they last `seconds` in all, skipping those that are unusable."""
    for recording in recordings:
        if seconds <= 0:
            return
        try:
            audio = _read_speech(recording, max(seconds, WINDOW_SECONDS + 1))
        except UnreadableAudioError:
            continue
        yield recording, audio
        seconds -= audio.seconds


def _read_speech(recording: Recording, most_seconds: float) -> Audio:
    """Read up to `most_seconds` of a recording, and refuse it if it is too short or silent."""
    start, end = recording.span or (0, math.inf)
    audio = read_audio(recording.path, (start, min(end, start + most_seconds)))
    if audio.seconds < MIN_SECONDS:
        raise UnreadableAudioError(recording.path, f"it is shorter than {MIN_SECONDS} seconds")
    if audio.level() == 0:
        raise UnreadableAudioError(recording.path, "it is silent")
    return audio
