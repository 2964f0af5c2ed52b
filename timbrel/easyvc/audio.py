"""The audio behind a row of EasyVC's metadata."""

from dataset.recordings import Recording
from util.audio import Audio
from util.audio_files import UnreadableAudioError


def cut_to_span(whole: Audio, recording: Recording) -> Audio:
    """From start to end, untrimmed and at its own level, so that it lines up with the dump."""
    start, end = (round(min(time, whole.seconds) * whole.rate) for time in recording.span or (0, whole.seconds))
    if start >= end:
        raise UnreadableAudioError(recording.path, f"it ends before the start that the metadata gives {recording.id}")
    return Audio(whole.samples[start:end], whole.rate)
