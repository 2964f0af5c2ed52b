"""Finding the sources of a conversion, and naming the output of each."""

import glob
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dataset.layouts.folders import audio_files
from timbrel.conversion.analysis.sources import AudioLike, is_samples
from timbrel.conversion.options import ConversionOptions
from util.audio.reader import AUDIO_SUFFIXES, is_audio_file
from util.audio.writer import OUTPUT_FORMATS, is_tagged_synthetic, output_format
from util.errors import TimbrelError
from util.files import file_identity, output_path, user_path

Sources = AudioLike | Sequence[AudioLike]


@dataclass(frozen=True, eq=False)
class Found:
    """A recording that the user has named, or that a folder or glob holds."""

    audio: AudioLike  # a Path, or samples
    name: Path | None = None  # its output's path within an output folder, with the source's extension
    folder: Path | None = None  # the folder that was searched for it


def expand(given: Sources) -> list[Found]:
    """List the recordings once each, with folders and globs replaced by their audio files."""
    found: dict[object, Found] = {}
    listed: Sequence[Any] = given if isinstance(given, list | tuple) and not is_samples(given) else [given]
    for one in listed:
        for each in _files(os.fspath(one)) if isinstance(one, str | os.PathLike) else [Found(one)]:
            found.setdefault(each.audio if each.name else len(found), each)
    if not found:
        raise TimbrelError("The list of recordings is empty. Give a file, a folder or (samples, rate).")
    return list(found.values())


def _files(given: str) -> Iterator[Found]:
    if not given:
        raise TimbrelError("A recording's path is empty. Give a file, a folder or a glob.")
    place = user_path(given)
    if place.is_dir():
        folder, paths = place, sorted(audio_files(place))
    elif not place.exists() and glob.escape(given) != given:
        # Brackets are common in names, so they are literal wherever they match as they stand.
        folder = next(parent for parent in place.parents if parent.is_dir() or glob.escape(str(parent)) == str(parent))
        pattern = str(place.relative_to(folder))
        paths = _matches(folder, pattern.replace("[", "[[]")) or _matches(folder, pattern)
    else:
        yield Found(place, Path(place.name))
        return
    if not paths:
        raise TimbrelError(f"Found no audio files in {given}. Check the path.")
    yield from (Found(path, path.relative_to(folder), folder) for path in paths)


def _matches(folder: Path, pattern: str) -> list[Path]:
    matches = (folder / name for name in sorted(glob.glob(pattern, root_dir=folder, recursive=True)))
    return [path for path in matches if path.is_file() and is_audio_file(path)]


def plan_outputs(
    sources: Sequence[Found], output: str, options: ConversionOptions, other_inputs: Sequence[AudioLike]
) -> dict[Path, AudioLike]:
    """Map each output file to its source. Every clash is refused here, before any work is done."""
    extension = options.format
    if not output:
        raise TimbrelError("The output's path is empty. Name a file or a folder.")
    place, suffix = output_path(output), "." + (extension or "wav").lower().removeprefix(".")
    if suffix not in OUTPUT_FORMATS:
        raise TimbrelError(
            f"There is no format '{extension}'. Choose from: {', '.join(one[1:] for one in OUTPUT_FORMATS)}."
        )
    names_file = not place.is_dir() and place.suffix.lower() in AUDIO_SUFFIXES and not output.endswith(("/", "\\"))
    if names_file and len(sources) > 1:
        raise TimbrelError(f"Several sources need a folder for -o, but {place} names one file.")
    is_many = len(sources) > 1 or sources[0].folder is not None
    to_folder = not names_file and (is_many or place.is_dir() or output.endswith(("/", "\\")))
    if not to_folder and extension and place.suffix.lower() != suffix:
        raise TimbrelError(f"The name {place} decides its format. End it with {suffix}, or leave out --format.")
    stems = Counter(source.name.with_suffix("") for source in sources if source.name)
    sources = [source for source in sources if not (to_folder and _is_earlier_result(source, place, stems))]
    inputs = {file_identity(one) for one in (*(one.audio for one in sources), *other_inputs) if isinstance(one, Path)}
    outputs: dict[Path, AudioLike] = {}
    for source in sources:
        if to_folder and source.name is None:
            raise TimbrelError("An array has no name for its result. Convert each alone, to a file or to an array.")
        target = place / source.name.with_suffix(suffix) if to_folder and source.name else place
        output_format(target)
        if target in outputs:
            raise TimbrelError(f"{outputs[target]} and {source.audio} would both become {target}. Convert them apart.")
        if file_identity(target) in inputs:
            raise TimbrelError(f"{target} is one of the sources or references. Choose another output.")
        if target.exists() and not (options.overwrite or options.skip_existing):
            advice = ", or go on with a batch by --skip-existing" if to_folder else ""
            remedy = f"Choose another output, or add --overwrite (overwrite=True){advice}."
            raise TimbrelError(f"{target} exists.", remedy, "overwrite")
        outputs[target] = source.audio
    if not outputs:
        raise TimbrelError(f"All the sources are in the output folder {place}. Choose another.")
    return outputs


def _is_earlier_result(source: Found, output: Path, stems: Mapping[Path, int]) -> bool:
    """Whether a file in a source folder is the output of an earlier conversion into the same output folder."""
    if source.folder is None or not isinstance(source.audio, Path):
        return False
    folder, output = source.folder.resolve(), output.resolve()
    is_beside_its_source = folder == output and source.name is not None and stems[source.name.with_suffix("")] > 1
    return (
        (is_beside_its_source or folder in output.parents)
        and output in source.audio.resolve().parents
        and is_tagged_synthetic(source.audio)
    )
