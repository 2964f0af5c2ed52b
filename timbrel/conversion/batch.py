"""Converting several files, of which one talker's share an F0 range."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from timbrel.conversion.analysis.sources import AudioLike
from timbrel.conversion.pipeline import ANALYSIS_SHARE, Analysed, Pipeline, Progress
from timbrel.conversion.synthesis import NotFiniteError
from timbrel.conversion.talkers import Talker, group_by_talker
from util.audio.decoding import UnreadableAudioError
from util.audio.writer import UnwritableAudioError
from util.errors import TimbrelError, name_few
from util.files import clear_partial_files
from util.log import log, with_progress

_FAILURES = UnreadableAudioError, UnwritableAudioError, NotFiniteError  # of one file
_MOST_COMPARED = 2000  # files, since memory grows with their square
_MOST_LISTED = 50


def convert_files(pipeline: Pipeline, outputs: Mapping[Path, AudioLike], progress: Progress) -> None:
    """Write each output from its source. In a batch, a file that fails is reported and does not stop the others."""
    # A file takes its name only once it is whole, so one that exists needs no second look.
    wanted = {path: one for path, one in outputs.items() if not (pipeline.options.skip_existing and path.exists())}
    skipped, written, failed = [path for path in outputs if path not in wanted], list[Path](), list[Path]()
    shares_ranges = len(outputs) > 1 and pipeline.options.talkers != "each" and pipeline.talker is None
    shares_ranges &= not callable(pipeline.turns)  # a file's take would be of whoever speaks first
    work, done = len(wanted) + shares_ranges * ANALYSIS_SHARE * len(outputs), 0.0

    def advance(share: float) -> None:
        progress(min((done + share) / work, 1.0))

    @contextmanager
    def recording_failure(path: Path) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            if len(outputs) == 1:
                raise
            log.warning(error.problem)
            failed.append(path)

    for path, source in wanted.items():
        with recording_failure(path):
            pipeline.check(source, path)
    for folder in {path.parent for path in outputs}:
        clear_partial_files(folder)
    try:
        paths = iter(outputs)
        while some := list(islice(paths, _MOST_COMPARED)):
            analysed: dict[Path, Analysed] = {}
            # Skipped files count too, so that a batch that goes on gives what it would have given.
            for path in with_progress(some, "Analysing", "file") if shares_ranges and wanted.keys() & some else ():
                with recording_failure(path) if path in wanted else suppress(*_FAILURES):
                    if path not in failed:
                        analysed[path] = pipeline.analyse(pipeline.open(outputs[path]), advance)
                done += ANALYSIS_SHARE
            talkers = _talkers(analysed, pipeline.options.talkers == "one")
            for path in (one for one in some if one in wanted and one not in failed):
                with recording_failure(path):
                    own = replace(pipeline, talker=talkers.get(path, pipeline.talker))
                    own.to_file(analysed.pop(path) if path in analysed else pipeline.open(wanted[path]), path, advance)
                    written.append(path)
                    place = f" ({len(written) + len(failed)} of {len(wanted)})" if len(outputs) > 1 else ""
                    log.info(f"Wrote {path}{place}")
                done += 1
    finally:
        if len(outputs) > 1 or skipped:
            _log_outcome(written, skipped, [Path(str(wanted[path])) for path in failed], len(outputs))
    if failed:
        raise TimbrelError(f"{len(failed)} of {len(outputs)} sources could not be converted, for the reasons above.")


def _talkers(analysed: Mapping[Path, Analysed], is_one: bool) -> dict[Path, Talker]:
    """Find the talker of each file that shares one with another."""
    takes, groups = {path: one.take for path, one in analysed.items() if one.take}, defaultdict(list)
    for path, number in zip(takes, [0] * len(takes) if is_one else group_by_talker(list(takes.values())), strict=True):
        groups[number].append(path)
    if len(takes) > 1 and not is_one:
        names = (name_few([analysed[path].routing.source.path.name for path in some]) for some in groups.values())
        title = f"The sources sound like {len(groups)} talker(s), each with one F0 range. --talkers overrules that."
        log.info("\n  ".join([title, *islice(names, _MOST_LISTED)]))
    talkers = [(some, Talker.of([takes[path] for path in some])) for some in groups.values() if len(some) > 1]
    return {path: talker for some, talker in talkers for path in some}


def _log_outcome(written: Sequence[Path], skipped: Sequence[Path], failed: Sequence[Path], total: int) -> None:
    """List a batch's files. Only the failures are never cut short, since the user has to act on them."""
    for title, paths in {"Written": written, "Skipped, as they exist": skipped, "Failed": failed}.items():
        named = paths if paths is failed else paths[:_MOST_LISTED]
        more = [f"and {len(paths) - len(named)} more"] if len(paths) > len(named) else []
        log.info("\n  ".join([f"{title}: {len(paths)}", *map(str, named), *more]))
    if left := total - len(written) - len(skipped) - len(failed):
        log.info(f"Not begun or not finished: {left}. The same command with --skip-existing goes on.")
