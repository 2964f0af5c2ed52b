"""Recognising, reading and writing whole audio files."""

import re
from contextlib import closing
from pathlib import Path

import numpy as np

from util.audio import Audio, choose_channel, mix_down
from util.audio_reader import AudioReader, Span, UnreadableAudioError, sample_range
from util.audio_writer import output_rate, write_blocks

AUDIO_SUFFIXES = frozenset(
    {".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".aifc", ".caf", ".au", ".w64", ".sph"}
    | {".m4a", ".m4b", ".aac", ".wma", ".amr", ".3gp", ".webm", ".mka", ".wv", ".ac3", ".mp2"}
    | {".mp4", ".m4v", ".mkv", ".mov", ".avi", ".wmv", ".mpg", ".mpeg", ".mts", ".m2ts", ".ts", ".flv", ".ogv"}
)
# A corpus may hold millions of these, which are not worth opening.
_OTHER_SUFFIXES = frozenset({".txt", ".lab", ".textgrid", ".json", ".csv", ".tsv", ".npy", ".pt", ".pth"})
_SIGNATURE = re.compile(
    rb"(RIFF|RIFX|RF64)....WAVE|fLaC|OggS|ID3[\x02-\x04]|FORM....AIF|caff|\x1a\x45\xdf\xa3"
    rb"|....ftyp(M4[AB]|mp4|isom|qt|3gp)|\xff[\xf1\xf2\xf3\xf9\xfa\xfb\xe2\xe3]",
    re.DOTALL,
)


def is_audio_file(path: Path) -> bool:
    """A file with the name of one counts whatever it holds, so that it is reported if it cannot be read."""
    if (suffix := path.suffix.lower()) in AUDIO_SUFFIXES:
        return True
    try:
        if suffix in _OTHER_SUFFIXES or not path.is_file():
            return False
        with path.open("rb") as file:
            return bool(_SIGNATURE.match(file.read(16)))
    except OSError:
        return False


def read_audio(path: Path, span: Span = None) -> Audio:
    """Decode a file of any common format, whatever its name, and mix it down to mono."""
    with closing(AudioReader(path)) as reader:
        blocks = list(reader.blocks(*sample_range(span, reader.rate)))
    if not blocks:
        raise UnreadableAudioError(path, "it ends before the part that is asked for", "empty")
    channels = np.concatenate(blocks)
    if not np.isfinite(channels).all():
        raise UnreadableAudioError(path, "some samples are NaN or infinite; export it again", "non-finite")
    channel = choose_channel(np.square(channels).mean(axis=0), np.square(channels.mean(axis=1)).mean())
    return Audio(mix_down(channels, channel), reader.rate)


def write_audio(path: Path, audio: Audio) -> None:
    """In the format that the name's ending says."""
    rate = output_rate(path, audio.rate)
    write_blocks(path, [audio.at_rate(rate)], rate, audio.length_at(rate))
