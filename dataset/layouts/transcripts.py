"""Reading transcripts from the text files and tables beside recordings. A table may also give speakers and segments."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path

from dataset.layouts.entries import Entry, entries_of
from dataset.layouts.lists import RecordingNames
from dataset.layouts.manifest import check_time_unit, name_from
from dataset.layouts.tables import PATH, TRAINED_SPEAKERS, UNREAD_SUFFIXES, RecordingTable
from dataset.recordings import AUDIO_FOLDERS, DEMO_CORPUS, SPLIT_NAMES, Recording, name_with_span, printable, split_in
from util.audio.reader import Span
from util.errors import TimbrelError
from util.log import log
from util.text import NotTextError, read_text

_COMMON_VOICE = "validated.tsv"
_STEMS = ("manifest", "metadata", "transcripts")  # a later one corrects an earlier
_SUFFIXES = (".csv", ".tsv", ".jsonl")
_LAST_RESORTS = (".json", *UNREAD_SUFFIXES)  # beside a CSV of the same name, such a file is only its origin
_COMMON_VOICE_PARTS = ("train.tsv", "dev.tsv", "test.tsv")

Rows = dict[Path, dict[Span, Entry]]  # by file


def with_transcripts(recordings: Sequence[Recording], root: Path) -> list[Recording]:
    """Return the recordings with what the files in and below `root` say of them. An unknown speaker stays empty."""
    by_path = {one.path: [one] for one in recordings}
    for home, inside in _folders_around(recordings, root).items():
        for tables in _tables_in(home):
            rows: Rows = defaultdict(dict)
            named = RecordingNames(replace(one, name=name_from(home, one.path)) for one in inside)
            try:
                headed = [_add_rows(rows, table, named, is_whole=root.is_dir()) for table in tables]
            except TimbrelError as error:
                is_one_speakers = root in home.parents and all(one.speaker for one in inside)
                if not _may_be_ignored(tables[0], error, is_one_speakers):
                    raise
                log.warning(f"Ignoring a table. {error}")
                continue
            parts = [part for one in inside for part in by_path[one.path]]
            speakers = _speakers(parts, rows, root, tables[0], all(headed))
            for one in inside:
                by_path[one.path] = [new for part in by_path[one.path] for new in _with_rows(part, rows, *speakers)]
            check_time_unit([part for path in rows for part in by_path[path]], tables[0])
    return [
        one if one.text or one.span else replace(one, text=_words_beside(one.path))
        for one in chain.from_iterable(by_path.values())
    ]


def _may_be_ignored(table: Path, error: TimbrelError, is_one_speakers: bool) -> bool:
    """Tell whether a table that cannot be read is safe to pass over, as it is where it can mix no speakers up."""
    if (suffix := table.suffix.lower()) in UNREAD_SUFFIXES and TRAINED_SPEAKERS.get():
        return True
    # A file named metadata may be about anything, except in the formats in which Hugging Face names speakers.
    may_be_other = table.stem.lower() == "metadata" and suffix not in (".jsonl", ".parquet")
    return may_be_other and (is_one_speakers or isinstance(error, NotTextError))


def _folders_around(recordings: Sequence[Recording], root: Path) -> dict[Path, list[Recording]]:
    """Return the folders that hold a table, from the outermost inward, each with the recordings below it."""
    top, around = root if root.is_dir() else root.parent, defaultdict(list)
    whole = Path(os.path.abspath(top))
    above = [whole.parent] if whole.name.lower() in AUDIO_FOLDERS and _tables_in(whole.parent) else []

    @cache
    def homes_of(folder: Path) -> list[Path]:
        outer = above if folder == top else homes_of(folder.parent)
        return [*outer, folder] if _tables_in(folder) else outer

    for recording in recordings:
        for home in homes_of(recording.path.parent):
            around[home].append(recording)
    return around


def _tables_in(folder: Path) -> list[list[Path]]:
    """Return the files of each table in a folder. A table is one file, except for the parts of Common Voice."""
    try:
        names = [name for name in os.listdir(folder) if name.lower().endswith((*_SUFFIXES, *_LAST_RESORTS))]
    except OSError:
        return []
    files = {name.lower(): folder / name for name in names}
    tables = [[files[_COMMON_VOICE]]] if _COMMON_VOICE in files else []
    for stem in _STEMS:
        usual, others = (
            [[files[stem + end]] for end in ends if stem + end in files] for ends in (_SUFFIXES, _LAST_RESORTS)
        )
        tables += usual or others[:1]
    parts = [files[name] for name in _COMMON_VOICE_PARTS if name in files]
    return [*tables, parts] if parts and _COMMON_VOICE not in files and (folder / "clips").is_dir() else tables


def _add_rows(rows: Rows, path: Path, names: RecordingNames, is_whole: bool) -> bool:
    """Add a table's rows to `rows`, and return whether a heading says beyond doubt which column is the speaker.

    A row with a folder in its name overrides one with a bare name, which stands for that file of every speaker.
    """
    table, unmatched, exact = RecordingTable(path, names.__contains__), [], set[tuple[Path, Span]]()
    if not any(row.cell(table.columns[PATH]) in names for row in table.rows):
        if is_whole and table.rows:
            log.warning(
                f"Ignoring {path}: none of its {len(table.rows)} row(s) names a recording in its folder. "
                "Write each as the file's name, a tab, then its words."
            )
        return False
    entries = entries_of(table, is_transcript=path.stem.lower() == "transcripts" or table.separator == "|")
    for entry in entries:
        if not (found := names.lookup(entry.name, entry.speaker)):
            unmatched.append(entry)
        is_exact = "/" in entry.name.replace("\\", "/")
        for key in ((one.path, entry.span) for one in found):
            earlier = rows[key[0]].setdefault(entry.span, entry)
            if earlier.text is None and earlier.speaker == entry.speaker:
                rows[key[0]][entry.span] = entry
            if is_exact and key not in exact:
                rows[key[0]][entry.span] = entry
                exact.add(key)
            elif is_exact == (key in exact) and _contradicts(earlier, entry):
                raise TimbrelError(
                    f"{entry.place}: '{entry.name}' already has another text or speaker. "
                    "Remove one, or put the speaker's folder before the name, as in anna/001."
                )
    if path.parent != DEMO_CORPUS:
        table.log_columns()
    if unmatched and is_whole:
        log.warning(
            f"{len(unmatched)} of the {len(entries)} rows of {path} match no file. "
            f"The first is '{unmatched[0].name}', on {unmatched[0].place.rpartition(', ')[2]}."
        )
    return table.has_usual_heading("speaker")


def _contradicts(first: Entry, second: Entry) -> bool:
    return first.speaker != second.speaker or len({first.text, second.text} - {None}) > 1


def _speakers(
    recordings: Sequence[Recording], rows: Rows, root: Path, table: Path, is_sure: bool
) -> tuple[dict[str | None, str], set[str]]:
    """Return the name for each of a table's speakers, and the folders that they overrule.

    Both are empty if the table groups the files as their folders do, or if its column may not be speakers.
    """
    pairs = {(one.speaker, row.speaker) for one in recordings for row in rows.get(one.path, {}).values() if row.speaker}
    folders, names = {folder for folder, _ in pairs}, {name for _, name in pairs}
    is_common_voice = table.name.lower() in (_COMMON_VOICE, *_COMMON_VOICE_PARTS)
    if len(pairs) == len(folders) == len(names) and "" not in folders and not is_common_voice:
        return {}, set()
    if not is_sure and len(folders - {""}) > 1:
        log.warning(f"The folders stay the speakers. To take them from {table}, head that column `speaker`.")
        return {}, set()
    # Each table numbers its speakers from 0, so a number gets its table's folder before it.
    inner = table.parent.relative_to(root).parts if root in table.parent.parents else ()
    is_divided = any(one.split for one in recordings)
    own = (name for name in inner if name.lower() not in SPLIT_NAMES and not (is_divided and split_in(name)[0]))
    prefix = "".join(f"{printable(name)}/" for name in own)
    return {name: prefix + name if name.isdecimal() else name for name in names}, folders


def _with_rows(
    recording: Recording, rows: Rows, speakers: Mapping[str | None, str], overruled: set[str]
) -> Iterator[Recording]:
    """Yield the recording with what its row says, or one segment for each of its rows."""
    if recording.speaker in overruled:
        recording = replace(recording, speaker="", is_speaker_guessed=False)
    if recording.path not in rows:
        yield recording
    for row in rows.get(recording.path, {}).values():
        yield replace(
            recording,
            name=recording.name if recording.span else name_with_span(recording.name, row.span),
            speaker=speakers.get(row.speaker, recording.speaker),
            is_speaker_guessed=recording.is_speaker_guessed and not row.speaker,
            text=row.text or recording.text,
            span=recording.span or row.span,
            split=row.split or recording.split,
        )


def _words_beside(path: Path) -> str | None:
    return read_words(path.with_suffix(".txt")) or read_words(path.with_suffix(".lab"))


def read_words(path: Path) -> str | None:
    return " ".join(read_optional(path).split()) or None


def read_optional(path: Path) -> str:
    """Read a file, or return "" if it is absent or unreadable: no transcript is worth stopping for."""
    try:
        return read_text(path) if os.path.isfile(path) else ""
    except TimbrelError as error:
        log.warning(f"Ignoring a transcript. {error}")
        return ""
