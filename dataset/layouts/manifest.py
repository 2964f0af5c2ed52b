"""Manifests: tables with a row for each recording."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path, PurePosixPath

from dataset.layouts.entries import Entry, entries_of
from dataset.layouts.tables import PATH, RecordingTable
from dataset.recordings import AUDIO_FOLDERS, Recording, name_with_span, printable, without_audio_suffix
from util.audio.decoding import UnreadableAudioError
from util.audio.reader import AudioReader, is_audio_file
from util.errors import TimbrelError
from util.text import NotTextError

_FOREIGN_ROOT = re.compile(r"([A-Za-z]:)?/")
_PLACEHOLDER = re.compile(r"^(\$\w+|\$?\{\w+\})(?=/)")  # SpeechBrain's $data_root
_USUAL_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".WAV")
_FAR_PAST_THE_END = 10  # times the file's length


def is_manifest(path: Path) -> bool:
    """Tell whether a header gives the recordings' paths. Other tables only describe the files around them."""
    return _open(path).has_usual_heading(PATH)


def read_manifest(path: Path) -> list[Recording]:
    """Read a recording from each row. If the manifest has a header, the audio files need not exist."""
    try:
        table = _open(path)
    except NotTextError as error:
        raise TimbrelError(f"{path} is neither audio nor a manifest. {error}") from error
    names = (row.cell(table.columns[PATH]) for row in table.read_rows())
    if not (table.header or (table.has_rows and any(_exists(name, path.parent) for name in islice(names, 100)))):
        raise TimbrelError(
            f"{path} is neither audio nor a manifest: no line near its top has a column named path, or names a file "
            "that is there. Begin a manifest with a header such as: path,speaker,text"
        )
    own_name = printable(path.parent.resolve().name)
    if not (recordings := [_recording(entry, path.parent, own_name) for entry in entries_of(table)]):
        raise TimbrelError(f"{path} has a header but no rows. Add a row for each recording.")
    check_time_unit(recordings, path)
    table.log_columns()
    return recordings


def _open(path: Path) -> RecordingTable:
    return RecordingTable(path, lambda cell: _exists(cell, path.parent))


def _exists(written: str, home: Path) -> bool:
    return os.path.isfile(path := locate(written, home)) and is_audio_file(path)


def _recording(entry: Entry, home: Path, own_name: str) -> Recording:
    for role, cell in ((PATH, entry.name), ("speaker", entry.speaker)):
        if cell == "":
            raise TimbrelError(f"{entry.place}: the {role} is empty. Fill it in, or remove the row.")
    path = locate(entry.name, home, entry.speaker)
    name = name_with_span(name_from(home, path), entry.span)
    return Recording(
        path, name, entry.speaker or own_name, entry.text, 0, entry.span, entry.split, entry.id, entry.speaker is None
    )


def check_time_unit(recordings: Sequence[Recording], table: Path) -> None:
    """Refuse bounds that count samples, as SpeechBrain's may. As seconds, a first segment would be its whole file."""
    bounded = [(one.span[1], one.path) for one in recordings if one.span and one.span[1] < float("inf")]
    if not bounded or not all(end.is_integer() for end, _ in bounded) or (least := min(bounded))[0] < 100:
        return
    with suppress(UnreadableAudioError), closing(AudioReader(least[1])) as reader:
        if (seconds := reader.track.stated_seconds) and least[0] > _FAR_PAST_THE_END * seconds:
            raise TimbrelError(
                f"{table} has a segment end at {least[0]:.0f}, in {least[1]}, which lasts {seconds:.1f} seconds. "
                "Give the times in seconds, and not in samples or milliseconds; an empty end is the file's."
            )


def locate(written: str, home: Path, speaker: str | None = None) -> Path:
    """Find the file that a list in the folder `home` means, even if the corpus has come from another machine."""
    written = _PLACEHOLDER.sub("", os.path.expanduser(written.replace("\\", "/").replace("\0", "?")))
    if _FOREIGN_ROOT.match(written):
        parts = PurePosixPath(written).parts
        # Its folder must match too, unless the file lies beside the list: every speaker may have an 001.wav.
        places = [written, *(os.path.join(home, *parts[start:]) for start in range(1, len(parts)))]
    else:
        folders = [*AUDIO_FOLDERS, *(os.path.join(one, speaker) for one in ("", *AUDIO_FOLDERS) if speaker)]
        places = [os.path.join(home, written), written, *(os.path.join(home, one, written) for one in folders)]
    return Path(next(filter(os.path.isfile, _spellings(places)), places[0]))


def _spellings(places: Sequence[str]) -> Iterator[str]:
    yield from places
    for suffix in ("", *_USUAL_SUFFIXES) if without_audio_suffix(places[0]) == places[0] else [""]:
        for place in places:
            forms = [] if place.isascii() else [unicodedata.normalize(form, place) for form in ("NFC", "NFD")]
            yield from (one + suffix for one in (place, *forms))


def name_from(home: Path, path: Path) -> str:
    """Return the name of a file in reports, which is its path below `home` if it lies there."""
    inside, whole = Path(os.path.abspath(home)), Path(os.path.abspath(path))
    return printable((whole.relative_to(inside) if whole.is_relative_to(inside) else path).as_posix())
