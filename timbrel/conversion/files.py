"""Converting several files: where each result goes, and going on past a bad one."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from timbrel.conversion.converter import Converter
from util.audio_files import AUDIO_SUFFIXES, UnreadableAudioError, check_output_format
from util.errors import TimbrelError
from util.log import log
from util.paths import user_path


def plan_outputs(sources: Sequence[str], output: str, overwrite: bool) -> dict[Path, Path]:
    """Each output file with its source. Every clash is refused here, before any work is done."""
    paths = list(dict.fromkeys(user_path(source) for source in sources))
    place = user_path(output)
    to_folder = len(paths) > 1 or place.is_dir() or output.endswith(("/", "\\"))
    if to_folder and not place.is_dir() and place.suffix.lower() in AUDIO_SUFFIXES:
        raise TimbrelError(f"Several sources need a folder for -o, but {place} names one file.")
    originals = {path.resolve() for path in paths}
    outputs: dict[Path, Path] = {}
    for source in paths:
        if source.is_dir():
            raise TimbrelError(f"{source} is a folder. Name the files in it, as in {source / '*.wav'}.")
        target = place / f"{source.stem}.wav" if to_folder else place
        check_output_format(target)
        if target in outputs:
            raise TimbrelError(f"{outputs[target]} and {source} would both become {target}. Convert them apart.")
        if target.resolve() in originals:
            raise TimbrelError(f"{target} is one of the sources. Choose another output.")
        if target.exists() and not overwrite:
            raise TimbrelError(f"{target} exists. Choose another output, or add --overwrite.")
        outputs[target] = source
    return outputs


def convert_files(converter: Converter, outputs: Mapping[Path, Path], speaker: str | None, seed: int) -> None:
    failures = 0
    for target, source in outputs.items():
        try:
            converter.convert(source, target, speaker=speaker, seed=seed)
        except UnreadableAudioError as error:
            if len(outputs) == 1:
                raise
            log.warning(str(error))
            failures += 1
        else:
            log.info(f"Wrote {target}")
    if failures:
        raise TimbrelError(f"{failures} of {len(outputs)} sources could not be read, for the reasons above.")
