"""What the columns of a table of recordings mean: by their headings, or without a header by what they hold."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import multimode

from dataset.layouts.json_tables import JSON_SUFFIXES, JsonTable
from dataset.layouts.speaker_names import are_speakers, are_styles
from dataset.layouts.tables import PATH, Headings, Table, cell_at, plain_heading
from dataset.recordings import SPLIT_NAMES, Split
from util.audio.reader import Span
from util.errors import TimbrelError, name_few
from util.log import log
from util.text import nfc

_IN_SECONDS = ("", "_time", "_s", "_sec", "_secs", "_seconds", "_time_s", "_time_sec")
ROLES = {
    PATH: Headings(
        ("path", "wav_path", "audio_path", "file_path", "audio_filepath", "file", "file_name", "audio", "wav"),
        (
            *("wav_file", "audio_file", "wav_filename", "audio_filename", "wav_name", "audio_name", "clip"),
            *("recording", "id", "utt_id", "utterance_id", "file_id", "utt", "utterance", "name"),
        ),
    ),
    "speaker": Headings(
        ("speaker", "spk", "spk_id", "speaker_id", "speaker_name", "client_id"),
        ("spk_name", "spkr", "speaker_label", "sid", "talker", "reader", "singer", "narrator", "voice", "person"),
    ),
    "text": Headings(
        ("text", "transcript", "transcription", "sentence", "wrd"),
        ("normalized_text", "text_normalized", "normalized_transcription", "raw_text", "words", "prompt"),
    ),
    "start": Headings(
        [f"{word}{unit}" for word in ("start", "begin", "offset") for unit in _IN_SECONDS], ("onset", "from")
    ),
    "end": Headings([f"{word}{unit}" for word in ("end", "stop") for unit in _IN_SECONDS], ("to",)),
    "duration": Headings([f"{word}{unit}" for word in ("duration", "dur") for unit in _IN_SECONDS]),
    "split": Headings(("split",)),
    "id": Headings(("id",)),
}
_BOUND = "(start|begin|onset|offset|end|stop)"
_OTHER_UNIT = "(time|t|ms|msecs?|milli[a-z]*|samples?|frames?|min[a-z]*|idx|index|pos[a-z]*|timestamp|seg|segment)"
OTHER_TIME = re.compile(f"{_BOUND}(in)?{_OTHER_UNIT}+|{_OTHER_UNIT}{_BOUND}|(duration|dur)(in)?{_OTHER_UNIT}|length")
_TIME = re.compile(r"([0-9]{1,4}:){0,2}[0-9]{0,9}([.,][0-9]*)?([eE][-+]?[0-9]{1,2})?")
_SENTENCE = re.compile(r"(?![\x21-\x7e]*$).{31}|(\S+ +){3}\S|.*[.,!?\u3001\u3002\uff01\uff0c\uff1f\u0964\u061f]\W*$")
_LANGUAGES = {"en", "zh", "ja", "jp", "ko", "yue", "de", "fr", "es", "it", "nl", "pt", "ru"}
UNREAD_SUFFIXES = (".parquet", ".xlsx")
_SAMPLED_ROWS, _FEW_ROWS = 5000, 10


@dataclass(frozen=True)
class Entry:
    """A row. What it leaves open is None."""

    place: str
    name: str
    speaker: str | None
    text: str | None
    span: Span
    split: Split | None
    id: str | None


def entries_of(table: Table, takes_words: bool = False) -> list[Entry]:
    """`takes_words` is for a file of transcripts, whose only other column is the text however short it is."""
    if table.header:
        _settle_times(table)
        spare = [
            column for column, heading in enumerate(table.header) if heading and column not in table.columns.values()
        ]
        if takes_words and "text" not in table.columns and len(spare) == 1 and table.path.stem.lower() == "transcripts":
            table.columns["text"] = spare[0]
    else:
        table.columns = _guessed_columns(table, takes_words)
    return [_entry(cells, place) for place, cells in table.records()]


def has_usual_heading(table: Table, role: str) -> bool:
    column = table.columns.get(role) if table.header else None
    return column is not None and plain_heading(table.header[column]) in map(plain_heading, ROLES[role].usual)


def open_table(path: Path, is_recording: Callable[[str], bool]) -> Table:
    if path.suffix.lower() in UNREAD_SUFFIXES:
        raise TimbrelError(
            f"{path} may say who speaks, but Timbrel does not read {path.suffix} files. Save it as {path.stem}.csv "
            "in the same folder (pandas and Hugging Face's datasets both have to_csv), or move it away."
        )
    return (JsonTable if path.suffix.lower() in JSON_SUFFIXES else Table)(path, ROLES, is_recording)


def _entry(cells: Mapping[str, str], place: str) -> Entry:
    if (split := cells.get("split", "").lower()) and split not in SPLIT_NAMES:
        raise TimbrelError(f"{place}: the split is '{cells['split']}'. Write train, valid or test, or leave it empty.")
    span = read_span(cells.get("start", ""), cells.get("end", ""), place, cells.get("duration", ""))
    speaker, text = cells.get("speaker"), " ".join(cells.get("text", "").split())
    return Entry(
        place,
        cells[PATH],
        speaker and nfc(speaker),
        text or None,
        span,
        SPLIT_NAMES.get(split),
        cells.get("id") or None,
    )


def _settle_times(table: Table) -> None:
    """A duration counts only beside a start and without an end. A bound that is passed over would mix speakers."""
    columns = table.columns
    for role in [role for role, column in columns.items() if plain_heading(table.header[column]) in ("from", "to")]:
        if not all(_TIME.fullmatch(cell_at(cells, columns[role])) for _, cells in table.rows[:1]):
            del columns[role]
    if "end" in columns or "start" not in columns:
        columns.pop("duration", None)
    if "start" in columns and columns.keys() & {"end", "duration"}:
        return
    for column, heading in enumerate(table.header):
        plain = plain_heading(heading)
        is_length = plain.startswith(("dur", "length"))
        if column not in columns.values() and OTHER_TIME.fullmatch(plain) and ("start" in columns or not is_length):
            raise TimbrelError(
                f"{table.path}: the column '{heading}' seems to bound a segment, but its unit is not known. "
                "Give the bounds in seconds as start and end, or remove the column."
            )


def _guessed_columns(table: Table, takes_words: bool) -> dict[str, int]:
    name = table.name_column or 0
    sample = table.rows[:: len(table.rows) // _SAMPLED_ROWS + 1]
    rows = [cells for _, cells in sample if table.names_recording(cell_at(cells, name))] or [
        row.cells for row in sample
    ]
    width = max(multimode(map(len, rows)), default=0)
    for line, cells in table.rows:
        if any(cells[width:]) and table.names_recording(cell_at(cells, name)):
            raise TimbrelError(
                f"{table.path}, line {line}: it has {len(cells)} cells, and most rows {width}. "
                f"Put double quotes around a cell that contains {table.separator!r}."
            )
    others = {column: [cell_at(cells, column) for cells in rows] for column in range(width) if column != name}
    others = {column: cells for column, cells in others.items() if any(cells)}
    unclear = TimbrelError(
        f"{table.path} has no header, and it is not clear what its columns hold. Add a first line that names them, "
        f"such as: {table.separator.join(('path', 'speaker', 'text'))}"
    )
    if table.separator in ",;" and any(len(cells) < width for cells in rows):
        raise TimbrelError(f"{unclear}, and put double quotes around a cell that contains {table.separator!r}.")
    if takes_words and len(others) == 1:
        return {PATH: name, "text": min(others)}

    found, texts, labels = {PATH: name}, list[int](), list[int]()
    numbers = [column for column, cells in others.items() if all(map(_TIME.fullmatch, cells))]
    for column, cells in others.items():
        values, beside = {cell.lower() for cell in cells}, [one for place, one in others.items() if place != column]
        is_duration = column in numbers and not all(map(str.isdecimal, filter(None, cells)))
        if values <= SPLIT_NAMES.keys():
            found["split"] = column
        elif len(others) > 1 and are_styles(values):
            log.info(f"Column {column + 1} of {table.path} holds speaking styles, so the speakers stay as they are.")
        elif not (is_duration or (values <= _LANGUAGES and (len(others) > 2 or len(values) == 1))):
            (texts if _is_text(cells, beside) else labels).append(column)
    folders = [set(re.split(r"[/\\]", cell_at(cells, name))[:-1]) for cells in rows]
    if not texts and labels:
        speaker = _speaker_among({column: others[column] for column in labels}, folders)
        texts = [column for column in labels if column != speaker]
        if len(texts) > 1 or (speaker is None and not any(" " in cell for cell in others[texts[0]])):
            raise unclear
        labels = [] if speaker is None else [speaker]
    if len(numbers) > 1 or len(labels) > 1:
        raise unclear
    for column in labels:
        cells = others[column]
        if _hardly_recurs(cells) or {cell.lower() for cell in cells} <= _LANGUAGES:
            raise unclear
        is_before_language = {cell.lower() for cell in others.get(column + 1, [""])} <= _LANGUAGES  # as in GPT-SoVITS
        if not (is_before_language or _are_folders(cells, folders) or are_speakers(set(filter(None, cells)))):
            raise TimbrelError(
                f"{table.path} has no header, and column {column + 1} ({name_few(set(filter(None, cells)))}) may be "
                f"speakers or something else. Add a first line such as {_header(table, width, name, column, texts)}, "
                "with another word in place of speaker if they are not."
            )
        found["speaker"] = column
    if texts := [column for column in texts if column not in numbers] or texts:
        found["text"] = texts[-1] if table.separator == "|" else texts[0]  # LJSpeech's last has its numbers spelt out
        for cells in (row.cells for row in table.rows if not cell_at(row.cells, found["text"])):
            cells += [""] * (found["text"] + 1 - len(cells))
            cells[found["text"]] = cells[texts[0]]
    return dict(sorted(found.items(), key=lambda one: one[1]))


def _header(table: Table, width: int, name: int, speaker: int, texts: Sequence[int]) -> str:
    headings = {name: PATH, speaker: "speaker", **dict.fromkeys(texts[-1:], "text")}
    return table.separator.join(headings.get(column, "other") for column in range(width))


def _are_folders(cells: Sequence[str], folders: Sequence[set[str]]) -> bool:
    return all(cell in names for cell, names in zip(cells, folders, strict=True))


def _is_text(column: Sequence[str], beside: Sequence[Sequence[str]]) -> bool:
    """Speakers' names are short, and recur. Sentences are long, or all differ, or stand there in two spellings."""
    cells = list(filter(None, column))
    distinct, most_spaces = len(set(cells)), max(cell.count(" ") for cell in cells)
    if any(
        2 * sum(one.lower() == other.lower() for one, other in zip(column, cells, strict=True)) >= len(column)
        for cells in beside
    ):
        return True
    is_code = not most_spaces and all(map(str.isascii, cells)) and any(map(has_sentences, beside))
    if (_hardly_recurs(cells) and not is_code) or (distinct == len(cells) < len(column) and most_spaces):
        return True
    is_name = (
        most_spaces < 3
        and distinct < len(cells)
        and any(len(set(one)) > distinct and has_sentences(one) for one in beside)
    )
    return has_sentences(cells) and not is_name


def _hardly_recurs(cells: Sequence[str]) -> bool:
    return len(set(cells)) > max(_FEW_ROWS, 0.8 * len(cells))


def has_sentences(cells: Sequence[str]) -> bool:
    return 3 * sum(bool(_SENTENCE.match(cell)) for cell in cells) >= len(cells)


def _speaker_among(columns: Mapping[int, Sequence[str]], folders: Sequence[set[str]]) -> int | None:
    """Of columns of short cells. `folders` are those in each row's path."""
    signs: list[Callable[[Sequence[str]], bool]] = [lambda cells: _are_folders(cells, folders)]
    if len(columns) > 1:
        signs += [lambda cells: not any(" " in cell for cell in cells), lambda cells: len(set(cells)) < len(cells)]
    for sign in signs:
        if len(fitting := [column for column, cells in columns.items() if sign(cells)]) == 1:
            return fitting[0]
    return None


def read_span(start: str, end: str, place: str, duration: str = "") -> Span:
    """Without an end, or with Kaldi's -1, it lasts as long as its file."""
    first = seconds_in(start, place) if start else 0.0
    if re.fullmatch(r"(-1([.,]0*)?)?", end or duration):
        last = math.inf
    else:
        last = seconds_in(end, place) if end else round(first + seconds_in(duration, place), 9)
    if first >= last:
        raise TimbrelError(f"{place}: it starts at {start or 0} and ends at {end or start}. The end must come later.")
    return None if (first, last) == (0, math.inf) else (first, last)


def seconds_in(cell: str, place: str) -> float:
    try:
        if _TIME.fullmatch(cell):
            parts = list(map(float, cell.replace(",", ".").split(":")))
            if all(part < 60 for part in parts[1:]):
                return sum(part * 60**power for power, part in enumerate(reversed(parts)))
    except ValueError:
        pass
    raise TimbrelError(f"{place}: '{cell}' is not a time. Write seconds, such as 75.5, or 1:15.5.")
