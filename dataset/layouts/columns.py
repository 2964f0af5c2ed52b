"""Telling what the columns of a table of recordings hold when it has no header."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from statistics import multimode

from dataset.layouts.tables import PATH, TRAINED_SPEAKERS, RecordingTable
from dataset.recordings import SPLIT_NAMES
from util.errors import TimbrelError, name_few
from util.log import log
from util.text import TIME, nfc

_SAMPLED_ROWS, _FEW_ROWS = 5000, 10
_SENTENCE = re.compile(r"(?![\x21-\x7e]*$).{31}|(\S+ +){3}\S|.*[.,!?\u3001\u3002\uff01\uff0c\uff1f\u0964\u061f]\W*$")
_LANGUAGES = {"en", "zh", "ja", "jp", "ko", "yue", "de", "fr", "es", "it", "nl", "pt", "ru"}
_SPEAKER_CODE = re.compile(
    r"\d+|(speaker|spk|spkr|talker|reader|singer|actor|voice|person)[ _-]?(\d+|[a-z])"
    r"|(p|s|ssb|jvs|id)\d{3,}"  # VCTK, AISHELL, JVS and VoxCeleb
    r"|[0-9a-f-]{16,}"  # a hash, as in Common Voice
    r"|[^\W\d]{2,} [^\W\d]\.",  # Anna K.
    re.IGNORECASE,
)
_STYLE = re.compile(
    r"(very )?(neu(tral)?|ang(ry|er)?|hap(py|piness)?|sad(ness)?|fea(r|rful)?|dis(gust|gusted)?|sur(prised?)?|calm"
    r"|exc(ited)?|fru(strated)?|amused|sleepy|bored|glad|joy(ful)?|cheerful|confused|afraid|scared|contempt|serious"
    r"|whisper\w*|shout\w*|laugh\w*|normal|default|positive|negative)[ _-]?\d*"
)
# No list tells every name from every other word. Where this one has none of a column's, the user is asked.
_GIVEN_NAME = re.compile(
    "adam|ahmed|alex|ali|alice|amy|ana|andrew|anna|anne|ben|bob|carl|carlos|carol|charlie|chris|claire|daniel|dave"
    "|david|elena|emily|emma|eric|eva|fatima|george|hans|ivan|jack|james|jane|jean|jenny|john|jose|juan|julia|kate"
    "|laura|linda|lisa|lucy|luis|maria|marie|martin|mary|michael|mike|mohammed|nina|olga|oliver|omar|paul|peter"
    "|priya|robert|sam|sara|sarah|sofia|sophie|susan|thomas|tom|wei|yuki|zoe"
)


def guess_columns(table: RecordingTable, is_transcript: bool) -> dict[str, int]:
    """Return the column of each role, or refuse the table if that is in doubt.

    Splits are taken, and speaking styles, durations and languages are ignored. The other columns are texts, but for
    at most one of labels, which must plainly be speakers. If the file `is_transcript`, a lone column is the text.
    """
    name = table.columns[PATH]
    sample = table.rows[:: len(table.rows) // _SAMPLED_ROWS + 1]
    rows = [row for row in sample if table.names_recording(row.cell(name))] or sample
    width = max(multimode(len(row.cells) for row in rows), default=0)
    for row in table.rows:
        if len(row.cells) > width and table.names_recording(row.cell(name)):
            table.check_width(row, width)
    columns = {n: cells for n in range(width) if n != name and any(cells := [row.cell(n) for row in rows])}
    unclear = f"{table.path} has no header, and it is not clear what its columns hold."
    remedy = f"Add a first line that names them, such as: {table.separator.join((PATH, 'speaker', 'text'))}"
    if table.separator in ",;" and any(len(row.cells) < width for row in rows):
        raise TimbrelError(unclear, f"{remedy}, and put double quotes around a cell that contains {table.separator!r}.")
    if is_transcript and len(columns) == 1:
        return {PATH: name, "text": min(columns)}

    found, texts, labels = {PATH: name}, list[int](), list[int]()
    numbers = [column for column, cells in columns.items() if all(map(TIME.fullmatch, cells))]
    for column, cells in columns.items():
        values, beside = {cell.lower() for cell in cells}, [one for n, one in columns.items() if n != column]
        is_duration = column in numbers and not all(map(str.isdecimal, filter(None, cells)))
        if values <= SPLIT_NAMES.keys():
            found["split"] = column
        elif beside and 2 * sum(bool(_STYLE.fullmatch(one)) for one in values) > len(values):
            log.info(f"Column {column + 1} of {table.path} holds speaking styles, so the speakers stay as they are.")
        elif not (is_duration or (values <= _LANGUAGES and (len(beside) > 1 or len(values) == 1))):
            (texts if _is_text(cells, beside) else labels).append(column)

    def are_folders(cells: Sequence[str]) -> bool:
        return all(cell in re.split(r"[/\\]", row.cell(name))[:-1] for cell, row in zip(cells, rows, strict=True))

    if labels and not texts:  # the texts are as short as names
        speakers = _likeliest_speakers({column: columns[column] for column in labels}, are_folders)
        texts, labels = [column for column in labels if column not in speakers], speakers
        if len(texts) > 1 or not (labels or any(" " in cell for cell in columns[texts[0]])):
            raise TimbrelError(unclear, remedy)
    if len(numbers) > 1 or len(labels) > 1:
        raise TimbrelError(unclear, remedy)
    for column in labels:
        cells, values = columns[column], set(filter(None, columns[column]))
        if _hardly_recur(cells) or {cell.lower() for cell in cells} <= _LANGUAGES:
            raise TimbrelError(unclear, remedy)
        is_before_language = {cell.lower() for cell in columns.get(column + 1, [""])} <= _LANGUAGES  # as in GPT-SoVITS
        if not (is_before_language or are_folders(cells) or _are_speakers(values)):
            headings = {name: PATH, column: "speaker", **dict.fromkeys(texts[-1:], "text")}
            raise TimbrelError(
                f"{table.path} has no header, and column {column + 1} ({name_few(values)}) may be speakers or not.",
                f"Add a first line such as {table.separator.join(headings.get(n, 'other') for n in range(width))}, "
                "with another word in place of speaker if they are not.",
            )
        found["speaker"] = column
    if texts := [column for column in texts if column not in numbers] or texts:
        found["text"] = texts[-1] if table.separator == "|" else texts[0]  # LJSpeech's last has its numbers spelt out
        for row in (row for row in table.rows if not row.cell(found["text"])):
            row.cells.extend([""] * (found["text"] + 1 - len(row.cells)))
            row.cells[found["text"]] = row.cells[texts[0]]
    return dict(sorted(found.items(), key=lambda one: one[1]))


def has_sentences(cells: Sequence[str]) -> bool:
    """Tell whether at least a third of the cells are long, or end with punctuation."""
    return 3 * sum(bool(_SENTENCE.match(cell)) for cell in cells) >= len(cells)


def _is_text(column: Sequence[str], beside: Sequence[Sequence[str]]) -> bool:
    """Tell texts from labels. Labels are short and recur; texts are long, all differ, or are there in two spellings."""
    cells = list(filter(None, column))
    distinct, spaces = len(set(cells)), max(cell.count(" ") for cell in cells)
    alike = (sum(a.lower() == b.lower() for a, b in zip(column, other, strict=True)) for other in beside)
    if 2 * max(alike, default=0) >= len(column):
        return True
    sentences = list(filter(has_sentences, beside))
    is_code = sentences and not spaces and all(map(str.isascii, cells))
    if (_hardly_recur(cells) and not is_code) or (distinct == len(cells) < len(column) and spaces):
        return True
    is_name = spaces < 3 and distinct < len(cells) and any(len(set(other)) > distinct for other in sentences)
    return has_sentences(cells) and not is_name


def _hardly_recur(cells: Sequence[str]) -> bool:
    return len(set(cells)) > max(_FEW_ROWS, 0.8 * len(cells))


def _likeliest_speakers(columns: Mapping[int, Sequence[str]], are_folders: Callable[..., bool]) -> list[int]:
    """Return the one column that names the files' folders, else has no spaces, else recurs; or none."""
    signs = [
        are_folders,
        lambda cells: len(columns) > 1 and not any(" " in cell for cell in cells),
        lambda cells: len(columns) > 1 and len(set(cells)) < len(cells),
    ]
    fitting = ([column for column, cells in columns.items() if sign(cells)] for sign in signs)
    return next((some for some in fitting if len(some) == 1), [])


def _are_speakers(values: Collection[str]) -> bool:
    """Tell whether these distinct cells are plainly people. A single one divides nobody, whatever it is."""
    first_words = {re.split(r"[ _-]", one.lower())[0] for one in values}
    # One name before several words, as in anna_sad and anna_happy, may be one person.
    are_names = len(first_words) == len(values) and any(map(_GIVEN_NAME.fullmatch, first_words))
    are_trained = not TRAINED_SPEAKERS.get().isdisjoint(map(nfc, values))
    return len(values) == 1 or are_names or are_trained or all(map(_SPEAKER_CODE.fullmatch, values))
