"""A run from start to end: claim its folder, find where it starts, prepare its data, launch."""

import errno
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from timbrel.training.averaging import write_average
from timbrel.training.callbacks import Callback
from timbrel.training.commands import resume_command, tensorboard_command
from timbrel.training.config import Config, load_config
from timbrel.training.determinism import determinism
from timbrel.training.distributed.group import joined
from timbrel.training.distributed.launch import launched
from timbrel.training.distributed.ranks import Ranks
from timbrel.training.distributed.rendezvous import Seat, meeting
from timbrel.training.distributed.restarts import attempts, is_restart
from timbrel.training.hardware import Hardware, choose_hardware
from timbrel.training.loop import Loop
from timbrel.training.plan import Plan
from timbrel.training.planning import Draft
from timbrel.training.resuming import choose_start, read_given
from timbrel.training.retrieval_frames import keep_frames
from timbrel.training.run_folder import RunFolder
from timbrel.training.shelf import Shelf
from timbrel.training.start import Start
from util.children import hear_signals
from util.errors import TimbrelError
from util.log import log, log_kept, log_to_file, log_to_terminal, silenced, verbosity
from util.paths import user_path
from util.signals import StopRequest

PathLike = str | os.PathLike[str]
_STOPPING = "Stopping: the run is saved after this step. Ctrl-C again leaves at once."


def train(
    model_config: PathLike,
    *,
    data: PathLike | None = None,
    sources: PathLike | None = None,
    exp_name: str | None = None,
    model_name: str | None = None,
    log_dir: PathLike = "exp",
    pretrained_model: PathLike | None = None,
    reset: bool = False,
    overrides: Iterable[str] | Mapping[str, Any] = (),
    callbacks: Iterable[Callback] = (),
) -> Path:
    """What `timbrel train` does, with arguments named after its flags. Returns the run's folder.

    After Ctrl-C or SIGTERM it saves, then raises KeyboardInterrupt.
    """
    callbacks = list(callbacks)
    if not all(isinstance(callback, Callback) for callback in callbacks):
        raise TimbrelError("Each of `callbacks` needs its trigger: timbrel.Callback(function, on='100 steps').")
    config = load_config(model_config, overrides, data, sources)
    folder = RunFolder.named(log_dir, model_name or config.name, exp_name)
    launch_run(config, folder, pretrained_model, reset, callbacks)
    return folder.path


def launch_run(
    config: Config,
    folder: RunFolder,
    pretrained_model: PathLike | None,
    reset: bool = False,
    callbacks: Sequence[Callback] = (),
    is_compared: bool = False,
) -> Plan:
    """This process is the run's first, unless a launcher such as torchrun has given it another seat."""
    settings, seat, ranks = config.settings, None if is_compared else Seat.from_environment(), None
    with ExitStack() as stack:
        stack.enter_context(log_to_terminal())
        stack.enter_context(silenced() if seat is not None and seat.rank > 0 else verbosity(settings.verbosity))
        with log_kept() as on_hardware:
            hardware = choose_hardware(settings, seat)
        given_path = user_path(pretrained_model) if pretrained_model else None
        if seat is not None and seat.size > 1:
            place, device = settings.distributed.rendezvous, hardware.device(seat.local_rank)
            ranks = stack.enter_context(joined(meeting(place, seat), seat, device, settings.distributed))
        attempt = attempts(ranks or Ranks())
        if ranks is not None and not ranks.writes:
            return _follow(ranks)

        given = None if given_path is None else read_given(given_path, settings)
        stack.enter_context(folder.claimed())
        is_reset_done = reset and is_restart(folder.last_reset(), attempt)
        with log_kept() as on_reset:
            draft = _reset(config, folder, given, hardware, attempt) if reset and not is_reset_done else None
        stack.enter_context(log_to_file(folder.log, on_hardware + on_reset))
        stack.enter_context(_logging_errors(folder))
        log.info(f"Run folder: {folder.path}")
        if is_reset_done:
            log.info("Ignoring --reset: this job has been restarted, and did that the first time.")
        shelf = Shelf(folder.checkpoints, folder.run_id(), settings.keep_checkpoints)
        if draft is None:
            afresh = "choose another folder with -o" if is_compared else "add --reset, or choose another name with -e"
            draft = Draft.checked(config, choose_start(shelf, given, settings, afresh), hardware)
        try:
            with determinism(settings.deterministic):
                plan = draft.prepared(folder, is_compared)
                keep_frames(plan)
                _lead(plan, ranks, shelf, callbacks)
        except KeyboardInterrupt:
            unsaved = draft.start.path if draft.start and given and not shelf.has_grown else None
            _tell_how_to_resume(config, folder, unsaved, seat, is_compared)
            raise
        if settings.average_checkpoints:
            write_average(plan, shelf)
        if folder.tensorboard.is_dir():
            log.info(f"See the curves, figures and audio with: {tensorboard_command(folder)}")
    return plan


def _reset(
    config: Config, folder: RunFolder, given: Start | None, hardware: Hardware, attempt: Mapping[str, str]
) -> Draft:
    """The old run is moved only once the new one has passed the quick checks."""
    draft = Draft.checked(config, given, hardware)
    is_inside = given is not None and given.path.resolve().is_relative_to(folder.checkpoints.resolve())
    inside = given.path.resolve().relative_to(folder.path.resolve()) if given and is_inside else None
    aside = folder.move_run_aside()
    folder.record_reset(attempt)
    if aside is not None:
        log.info(f"Moved the old run to {aside}.")
        if given is not None and inside is not None:
            return replace(draft, start=replace(given, path=aside / inside))
    return draft


def _lead(plan: Plan, ranks: Ranks | None, shelf: Shelf, callbacks: Sequence[Callback]) -> None:
    """Without `ranks` from a launcher, it starts the other processes itself."""
    request, hardware = StopRequest(), plan.hardware
    with request.listening(_STOPPING), ExitStack() as stack:
        if ranks is None:
            devices = [hardware.device(rank) for rank in range(hardware.processes)]
            ranks = stack.enter_context(launched(_follow, devices, plan.config.settings.distributed))
        if ranks.size > 1:
            ranks.broadcast(plan.to_bytes())
        Loop(plan, ranks, request, shelf).run(callbacks)


def _follow(ranks: Ranks) -> Plan:
    plan, request = Plan.from_bytes(ranks.broadcast(b"")), StopRequest()
    with silenced(), determinism(plan.config.settings.deterministic), request.listening():
        hear_signals()
        Loop(plan, ranks, request).run()
    return plan


def _tell_how_to_resume(
    config: Config, folder: RunFolder, pretrained_model: Path | None, seat: Seat | None, is_compared: bool
) -> None:
    where = "To resume" if seat is None else "To resume, on every node and with the launcher's options as before"
    launcher = "torchrun ..." if "TORCHELASTIC_RUN_ID" in os.environ else None
    advice = f"{where}:\n  {resume_command(config, folder, pretrained_model, launcher)}"
    log.info("The same command resumes the comparison." if is_compared else advice, extra={"always": True})


@contextmanager
def _logging_errors(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.error(str(error), exc_info=not isinstance(error, TimbrelError), extra={"file_only": True})
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise TimbrelError(
                f"Cannot write to {error.filename or folder.path}: {error.strerror}. "
                "The checkpoints are intact. Free some space, then resume."
            ) from error
        raise
