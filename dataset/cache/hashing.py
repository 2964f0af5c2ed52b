"""Hashing recordings, so that they are known by their bytes and not by their names."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from dataset.recordings import Recording
from util.audio.decoding import UnreadableAudioError
from util.audio.reader import open_audio_file
from util.log import with_progress

_KEY_LENGTH = 32


def hash_file(path: Path) -> str:
    with open_audio_file(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_KEY_LENGTH]


def hash_each(recordings: Sequence[Recording], doing: str) -> Iterator[tuple[Recording, str | UnreadableAudioError]]:
    """Yield each recording with its hash, or with the error. A file is read once, however many segments it has."""
    hash_once = cache(hash_file)
    for recording in with_progress(recordings, doing):
        try:
            found = hash_once(recording.path)
        except UnreadableAudioError as error:
            yield recording, error
        else:
            yield recording, found if recording.span is None else hash_of_part(found, recording.span)


def hash_of_part(audio_hash: str, bounds: tuple[float, float]) -> str:
    """Return the hash of a part of a file. It begins with the file's hash, which `whole_file` gives back."""
    return f"{whole_file(audio_hash)}_{hashlib.sha256(f'{audio_hash} {bounds}'.encode()).hexdigest()[:16]}"


def whole_file(audio_hash: str) -> str:
    return audio_hash.partition("_")[0]
