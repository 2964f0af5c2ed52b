"""Scoring other tools: writing the list of conversions for them, and finding their audio in a folder."""

import codecs
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from dataset.layouts.folders import audio_files
from dataset.recordings import Recording, without_audio_suffix
from timbrel.evaluation.folder import as_file_name
from timbrel.evaluation.models.whisper import WINDOW_SECONDS
from timbrel.evaluation.testset.clips import is_cut, read_clip
from timbrel.evaluation.testset.protocol import Pair, Protocol
from util.audio.core import Audio
from util.audio.reader import read_audio
from util.audio.vad import MIN_SECONDS
from util.audio.writer import write_audio
from util.errors import TimbrelError
from util.files import exporting, write_bytes
from util.log import log
from util.seeds import derive_seed
from util.tables import csv_bytes
from util.text import nfc

_SAME_LENGTH_SECONDS = 0.1  # tools drop or add a few frames at the end, and encoders pad


def write_pairs(protocol: Protocol, path: Path) -> None:
    """Write the conversions as CSV. A source that is part of a longer file is cut out into a folder beside it."""
    rows, names = [["source", "target", "reference", "output"]], output_names(protocol.pairs)
    with exporting(path):
        for pair in protocol.pairs:
            speech = protocol.prompts.get(pair.target) or protocol.references[pair.target]
            # The last recording is the reference, since the target's centroid comes from the first ones.
            reference = [_as_file(one, path) for one in speech[-1:]]
            rows.append([_as_file(pair.source, path), pair.target, "".join(reference), f"{names[pair.number]}.wav"])
        write_bytes(path, csv_bytes(rows).removeprefix(codecs.BOM_UTF8))  # a byte-order mark would trip up scripts
    log.info(f"Wrote {len(protocol.pairs)} conversions to {path}. Have each tool name its files as `output` says.")


def _as_file(recording: Recording, pairs: Path) -> str:
    if recording.span is None:
        return str(recording.path.absolute())
    folder = pairs.absolute().with_name(f"{pairs.stem}_clips") / as_file_name(recording.speaker)
    write_audio(path := folder / f"{as_file_name(_stem(recording))}.wav", read_clip(recording)[0])
    if recording.text:
        write_bytes(path.with_suffix(".txt"), recording.text.encode())
    return str(path)


def output_names(pairs: Sequence[Pair]) -> dict[int, str]:
    """Name each pair's output, as in anna_001_to_ben. Sources of one name get a hash of their folders as well."""
    uses = Counter(_words(_names(pair)[0]) for pair in pairs)
    return {pair.number: _names(pair)[uses[_words(_names(pair)[0])] > 1] for pair in pairs}


def _names(pair: Pair) -> tuple[str, str]:
    """Return a pair's short and long output names. Neither depends on its number, so a list's rows may be deleted."""
    source = pair.source
    short = as_file_name(f"{source.speaker}_{_stem(source)}_to_{pair.target}")
    return short, f"{short}_{derive_seed(*source.path.parts[-3:]) % 16**6:06x}"


def find_outputs(folder: Path, pairs: Sequence[Pair], speakers: Collection[str]) -> dict[int, Path]:
    """Find each pair's file in `folder`, by the pair's number.

    A file with the name from `output_names` comes first, and any other must fit a single pair. A file that names
    another of the data's `speakers` is taken for another conversion.
    """
    names, files = output_names(pairs), sorted(audio_files(folder))
    numbers, found = {_words(name): number for number, name in names.items()}, defaultdict[int, list[Path]](list)
    numbers |= {_words(_names(pair)[1]): pair.number for pair in pairs}
    for file in files:
        if (number := numbers.get(_words(file.stem))) is not None:
            found[number].append(file)
    named = set(found)
    for file in (one for one in files if _words(one.stem) not in numbers):
        fitting = _fitting(file.relative_to(folder), pairs, speakers)
        if len(fitting) > 1 and not named.issuperset(pair.number for pair in fitting):
            first, second = fitting[:2]
            raise TimbrelError(
                f"{file} could be {_described(first)}, or {_described(second)}. "
                f"Name the files as in {names[first.number]}{file.suffix}."
            )
        if fitting and fitting[0].number not in named:
            found[fitting[0].number].append(file)
    if absent := [pair for pair in pairs if pair.number not in found]:
        raise TimbrelError(
            f"{folder} lacks {len(absent)} of the {len(pairs)} conversions, such as {_described(absent[0])}. "
            f"Add it as {names[absent[0].number]}.wav, or list only what every system has made in --pairs."
        )
    for pair in pairs:
        if len(own := found[pair.number]) > 1:
            raise TimbrelError(f"Both {own[0]} and {own[1]} could be {_described(pair)}. Move one out of the folder.")
    log.info(f"Taking {found[pairs[0].number][0]} as {_described(pairs[0])}, and so on.")
    return {number: file for number, (file,) in found.items()}


def read_output(file: Path, pair: Pair) -> Audio:
    """Read a tool's output. If it is nearly as long as the source, it gets that length, so that F0 frames pair up."""
    audio, seconds = read_audio(file, (0, WINDOW_SECONDS + 1)), read_clip(pair.source)[0].seconds
    is_aligned = abs(audio.seconds - seconds) <= _SAME_LENGTH_SECONDS or (
        is_cut(pair.source) and audio.seconds > seconds
    )
    length = round(audio.rate * (seconds if is_aligned else np.clip(audio.seconds, MIN_SECONDS, WINDOW_SECONDS)))
    return Audio(np.pad(audio.samples[:length], (0, max(0, length - len(audio.samples)))), audio.rate)


def _fitting(file: Path, pairs: Sequence[Pair], speakers: Collection[str]) -> list[Pair]:
    """List the pairs whose source is named in the file's name, unless its path names speakers who contradict them."""
    stem = _words(file.stem)
    stems = {own for pair in pairs if (own := _words(_stem(pair.source))) in stem}
    # Take the first name, since Seed-VC appends the reference's, and then the longest, since 001 is not 001_b.
    own = min(stems, key=lambda one: (stem.index(one), -len(one)), default="")
    fitting = []
    for pair in (one for one in pairs if _words(_stem(one.source)) == own):
        rest = _words(str(file.parent)) + (around := stem.replace(own, " / ", 1))
        named = {name for name in speakers if _words(name) in rest}
        named -= {name for name in named for other in named if name != other and _words(name) in _words(other)}
        goals = {name for name in named if f" to{_words(name)}" in rest}
        if named <= {pair.source.speaker, pair.target} and goals <= {pair.target} and (goals or " to " not in around):
            fitting.append(pair)
    return fitting


def _words(name: str) -> str:
    """Lower-case a name and put spaces around each word, so that `in` matches whole words only."""
    words = re.findall(r"[^\W_]+", nfc(name).casefold())
    return f" {' '.join(words) or name} "


def _stem(recording: Recording) -> str:
    stem = without_audio_suffix(recording.path.name)
    return stem if recording.span is None else f"{stem}_{round(1000 * recording.span[0])}ms"


def _described(pair: Pair) -> str:
    return f"{pair.source.name} as {pair.target}"
