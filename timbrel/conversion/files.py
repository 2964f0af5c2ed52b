"""Converting several files: finding them, where each result goes, and going on past a bad one."""

import glob
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dataset.layouts.folders import audio_files
from timbrel.conversion.analysis.sources import AudioLike, is_samples
from timbrel.conversion.job import Job, Progress
from timbrel.conversion.pipeline import NotFiniteError
from util.audio.decoding import UnreadableAudioError
from util.audio.reader import AUDIO_SUFFIXES, is_audio_file
from util.audio.writer import OUTPUT_FORMATS, UnwritableAudioError, is_tagged_synthetic, output_format
from util.errors import TimbrelError
from util.files import clear_partial_files, file_identity, output_path, user_path
from util.log import log

_MOST_LISTED = 50

Sources = AudioLike | Sequence[AudioLike]


@dataclass(frozen=True, eq=False)
class Found:
    audio: AudioLike  # a Path, or samples
    name: Path | None = None  # of its result within a folder, but for the extension
    folder: Path | None = None  # where it was not named itself


def expand(given: Sources) -> list[Found]:
    """Folders and globs as their audio files, each file once."""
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
    sources: Sequence[Found], output: str, extension: str | None, may_exist: bool, others: Sequence[Found]
) -> dict[Path, Found]:
    """Each output file with its source. Every clash is refused here, before any work is done."""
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
    inputs = {file_identity(one.audio) for one in (*sources, *others) if isinstance(one.audio, Path)}
    outputs: dict[Path, Found] = {}
    for source in sources:
        if to_folder and source.name is None:
            raise TimbrelError("An array has no name for its result. Convert each alone, to a file or to an array.")
        target = place / source.name.with_suffix(suffix) if to_folder and source.name else place
        output_format(target)
        if target in outputs:
            raise TimbrelError(
                f"{outputs[target].audio} and {source.audio} would both become {target}. Convert them apart."
            )
        if file_identity(target) in inputs:
            raise TimbrelError(f"{target} is one of the sources or references. Choose another output.")
        if target.exists() and not may_exist:
            advice = ", or go on with a batch by --skip-existing" if to_folder else ""
            raise TimbrelError(f"{target} exists. Choose another output, or add --overwrite (overwrite=True){advice}.")
        outputs[target] = source
    if not outputs:
        raise TimbrelError(f"All the sources are in the output folder {place}. Choose another.")
    return outputs


def convert_files(
    job: Job, outputs: Mapping[Path, Found], overwrite: bool, skip_existing: bool, progress: Progress
) -> None:
    """A file takes its name only once it is whole, so one that exists needs no second look."""
    skipped = [target for target in outputs if skip_existing and target.exists()]
    wanted = {target: source.audio for target, source in outputs.items() if not (skip_existing and target.exists())}
    written, failed = list[Path](), list[Path]()

    @contextmanager
    def going_on(target: Path) -> Iterator[None]:
        try:
            yield
        except (UnreadableAudioError, UnwritableAudioError, NotFiniteError) as error:
            if len(outputs) == 1:
                raise
            log.warning(str(error))
            failed.append(target)

    for target, source in wanted.items():
        with going_on(target):
            job.check(source, target)
    for folder in {target.parent for target in outputs}:
        clear_partial_files(folder)
    try:
        for done, (target, source) in enumerate(wanted.items()):
            if target not in failed:
                with going_on(target):
                    job.to_file(source, target, overwrite, lambda share: progress((done + share) / len(wanted)))  # noqa: B023
                    written.append(target)
                    log.info(f"Wrote {target}" + (f" ({done + 1} of {len(wanted)})" if len(outputs) > 1 else ""))
    finally:
        if len(outputs) > 1 or skipped:
            _tell_outcome(written, skipped, [Path(str(wanted[target])) for target in failed], len(outputs))
    if failed:
        raise TimbrelError(f"{len(failed)} of {len(outputs)} sources could not be converted, for the reasons above.")


def _tell_outcome(written: Sequence[Path], skipped: Sequence[Path], failed: Sequence[Path], total: int) -> None:
    """Every failure is named, since those are what the user has to act on."""
    for title, paths in {"Written": written, "Skipped, as they exist": skipped, "Failed": failed}.items():
        named = paths if paths is failed else paths[:_MOST_LISTED]
        more = [f"and {len(paths) - len(named)} more"] if len(paths) > len(named) else []
        log.info("\n  ".join([f"{title}: {len(paths)}", *map(str, named), *more]))
    if left := total - len(written) - len(skipped) - len(failed):
        log.info(f"Not begun or not finished: {left}. The same command with --skip-existing goes on.")


def _is_earlier_result(source: Found, output: Path, stems: Mapping[Path, int]) -> bool:
    if source.folder is None or not isinstance(source.audio, Path):
        return False
    folder, output = source.folder.resolve(), output.resolve()
    is_beside_its_source = folder == output and source.name is not None and stems[source.name.with_suffix("")] > 1
    return (
        (is_beside_its_source or folder in output.parents)
        and output in source.audio.resolve().parents
        and is_tagged_synthetic(source.audio)
    )
