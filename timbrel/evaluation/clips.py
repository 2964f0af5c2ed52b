"""Reading recordings as clips that the judges can take whole."""

from collections.abc import Iterable, Iterator

from dataset.preparation import read_speech
from dataset.recordings import Recording
from timbrel.evaluation.judges.whisper import WINDOW_SECONDS
from util.audio import Audio
from util.audio_files import UnreadableAudioError
from util.log import log


def read_clip(recording: Recording) -> tuple[Audio, str | None]:
    """The recording and its words. Of a long one, the opening alone, whose words are not known."""
    audio = read_speech(recording.path)
    if audio.seconds <= WINDOW_SECONDS:
        return audio, recording.text
    opening = Audio(audio.samples[: WINDOW_SECONDS * audio.rate].copy(), audio.rate)
    if opening.level() == 0:
        raise UnreadableAudioError(recording.path, f"its first {WINDOW_SECONDS} seconds are silent")
    return opening, None


def is_cut(recording: Recording) -> bool:
    return read_speech(recording.path).seconds > WINDOW_SECONDS


def is_usable(recording: Recording) -> bool:
    try:
        read_clip(recording)
    except UnreadableAudioError as error:
        log.warning(f"{error} Skipping it.")
        return False
    return True


def speech_up_to(seconds: float, recordings: Iterable[Recording]) -> Iterator[tuple[Recording, Audio]]:
    """Whole recordings until they last so long together. Unusable ones are passed over."""
    for recording in recordings:
        if seconds <= 0:
            return
        try:
            audio = read_speech(recording.path)
        except UnreadableAudioError:
            continue
        yield recording, audio
        seconds -= audio.seconds
