"""A run from start to end: claim its folder, find where it starts, prepare its data, launch."""

import errno
import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from model.files.checkpoints import AVERAGE_NAME
from timbrel.training.callbacks import Callback
from timbrel.training.checkpoints.averaging import average_checkpoints
from timbrel.training.checkpoints.manager import CheckpointManager
from timbrel.training.checkpoints.resume import ResumePoint, choose_start, read_given
from timbrel.training.config.loading import Config, flag
from timbrel.training.distributed.group import joined
from timbrel.training.distributed.launch import launched
from timbrel.training.distributed.ranks import Ranks
from timbrel.training.distributed.rendezvous import RankInfo, attempts, is_restart, rendezvous
from timbrel.training.hardware import Hardware, choose_hardware, determinism
from timbrel.training.loop import Loop
from timbrel.training.progress import LIMIT_KEYS, TrainingProgress
from timbrel.training.reporter import listed
from timbrel.training.scoring import metrics_of
from timbrel.training.setup.old_runs import migrate_run
from timbrel.training.setup.plan import Plan
from timbrel.training.setup.planning import CheckedRun
from timbrel.training.setup.resuming import config_for_run, stored_config
from timbrel.training.setup.retrieval_frames import keep_frames
from timbrel.training.setup.run_folder import PathLike, RunFolder
from timbrel.training.setup.status import StatusFile
from timbrel.training.trackers import tracking
from util.errors import TimbrelError
from util.files import user_path
from util.log import log, log_kept, log_to_file, log_to_terminal, silenced, verbosity
from util.process.signals import StopRequest, unblock_signals

_STOPPING = "Stopping: the run is saved after this step. Ctrl-C again leaves at once."


def train(
    model_config: PathLike | None = None,
    *,
    resume: PathLike | None = None,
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
    """Train a model as `timbrel train` does, and return the run's folder. The arguments are named after its flags.

    After Ctrl-C or SIGTERM it saves, then raises KeyboardInterrupt.
    """
    callbacks = list(callbacks)
    if not all(isinstance(callback, Callback) for callback in callbacks):
        raise TimbrelError("Each of `callbacks` needs its trigger: timbrel.Callback(function, on='100 steps').")
    if resume is not None:
        others = {
            "-c": model_config,
            "-e": exp_name,
            "-m": model_name,
            "-l": os.fspath(log_dir) != "exp",
            "--reset": reset,
        }
        if clashing := [name for name, value in others.items() if value]:
            raise TimbrelError(
                f"--resume goes on with a run in its own folder and config. Leave out {', '.join(clashing)}."
            )
        folder = RunFolder(user_path(resume))
        config = stored_config(folder, overrides, data, sources)
    elif model_config is None:
        raise TimbrelError("Name a config with -c, such as -c vits, or a run to go on with: --resume exp/vits/exp1")
    else:
        folder = RunFolder.named(log_dir, model_name or Path(model_config).stem, exp_name)
        config = config_for_run(folder, model_config, overrides, data, sources, pretrained_model, reset)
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
    """Run this process's part of a run. It is the main rank, unless a launcher such as torchrun says otherwise."""
    settings, rank_info, ranks = config.settings, None if is_compared else RankInfo.from_environment(), None
    with ExitStack() as stack:
        stack.enter_context(log_to_terminal())
        stack.enter_context(
            silenced() if rank_info is not None and rank_info.rank > 0 else verbosity(settings.verbosity)
        )
        with log_kept() as on_hardware:
            hardware = choose_hardware(settings, rank_info)
        given_path = user_path(pretrained_model) if pretrained_model else None
        if rank_info is not None and rank_info.size > 1:
            place, device = settings.distributed.rendezvous, hardware.device(rank_info.local_rank)
            ranks = stack.enter_context(joined(rendezvous(place, rank_info), rank_info, device, settings.distributed))
        attempt = attempts(ranks or Ranks())
        if ranks is not None and not ranks.writes:
            return _follow(ranks)

        given = None if given_path is None else read_given(given_path, settings)
        stack.enter_context(folder.claimed())
        is_reset_done = reset and is_restart(folder.last_reset(), attempt)
        with log_kept() as on_reset:
            checked = _reset(config, folder, given, hardware, attempt) if reset and not is_reset_done else None
        stack.enter_context(log_to_file(folder.log, on_hardware + on_reset))
        if not folder.status.exists():
            migrate_run(folder)
        stack.enter_context((status := StatusFile(folder.status)).published())
        stack.enter_context(_logging_errors(folder))
        log.info(f"Run folder: {folder.path}")
        _log_limits(config)
        callbacks = [*callbacks, *stack.enter_context(tracking(settings, folder))]
        if is_reset_done:
            log.info("Ignoring --reset: this job has been restarted, and did that the first time.")
        checkpoints = CheckpointManager(folder.checkpoints, folder.run_id())
        if checked is None:
            afresh = "choose another folder with -o" if is_compared else "add --reset, or choose another name with -e"
            checked = CheckedRun.checked(config, choose_start(checkpoints, given, settings, afresh), hardware)
        resumed = checked.start.progress if checked.start is not None and checked.start.resumes else None
        status.begin_at(resumed or TrainingProgress(1), settings.limits)

        def log_how_to_resume() -> None:
            unsaved = checked.start.path if checked.start and given and not checkpoints.has_grown else None
            advice = _resume_advice(config, folder, unsaved, is_launched=rank_info is not None)
            log.info("The same command resumes the comparison." if is_compared else advice, extra={"always": True})

        try:
            with determinism(settings.deterministic):
                plan = checked.prepared(folder, is_compared)
                keep_frames(plan)
                _lead(plan, ranks, checkpoints, status, callbacks, log_how_to_resume)
        except KeyboardInterrupt:
            log_how_to_resume()
            raise
        if settings.average_checkpoints:
            _write_average(plan, checkpoints)
        if folder.tensorboard.is_dir():
            words = [_program("tensorboard"), *flag("--logdir", str(folder.tensorboard))]
            log.info(f"See the curves, plots and audio with: {_joined(words)}")
    return plan


def _log_limits(config: Config) -> None:
    """Log where the run will end, and warn if the config's `max_minutes` may come before a limit that was asked for."""
    limits = {key: value for key in (*LIMIT_KEYS, "early_stopping") if (value := getattr(config.settings, key))}
    named = {key: f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}" for key, value in limits.items()}
    log.info(f"The run ends at {'the first of ' * (len(named) > 1)}{', '.join(named.values())}.")
    asked = [named[key] for key in LIMIT_KEYS if key in named and config.sets(key)]
    if asked and "max_minutes" in limits and not config.sets("max_minutes"):
        log.warning(
            f"{named['max_minutes']} ends the run even if it has not reached {' or '.join(asked)}. "
            "Add max_minutes=null to go on for as long as that takes."
        )


def _reset(
    config: Config, folder: RunFolder, given: ResumePoint | None, hardware: Hardware, attempt: Mapping[str, str]
) -> CheckedRun:
    """Move the folder's old run aside, once the new one has passed the quick checks."""
    checked = CheckedRun.checked(config, given, hardware)
    is_inside = given is not None and given.path.resolve().is_relative_to(folder.checkpoints.resolve())
    inside = given.path.resolve().relative_to(folder.path.resolve()) if given and is_inside else None
    aside = folder.move_run_aside()
    folder.record_reset(attempt)
    if aside is not None:
        log.info(f"Moved the old run to {aside}.")
        if given is not None and inside is not None:
            return replace(checked, start=replace(given, path=aside / inside))
    return checked


def _lead(
    plan: Plan,
    ranks: Ranks | None,
    checkpoints: CheckpointManager,
    status: StatusFile,
    callbacks: Sequence[Callback],
    before_exit: Callable[[], None],
) -> None:
    """Train as the main rank. Without `ranks` from a launcher, start the other processes first."""
    request, hardware = StopRequest(), plan.hardware
    with request.listening(_STOPPING, before_exit), ExitStack() as stack:
        if ranks is None:
            devices = [hardware.device(rank) for rank in range(hardware.processes)]
            ranks = stack.enter_context(launched(_follow, devices, plan.config.settings.distributed))
        if ranks.size > 1:
            ranks.broadcast(plan.to_bytes())
        status.update(reason=Loop(plan, ranks, request, checkpoints).run(status, callbacks))


def _follow(ranks: Ranks) -> Plan:
    """Train as any other rank, by the plan that the main rank sends."""
    plan, request = Plan.from_bytes(ranks.broadcast(b"")), StopRequest()
    with silenced(), determinism(plan.config.settings.deterministic), request.listening():
        unblock_signals()
        Loop(plan, ranks, request).run()
    return plan


def _write_average(plan: Plan, checkpoints: CheckpointManager) -> None:
    """Save the mean of the last checkpoints, and log its validation metrics."""
    wanted = plan.config.settings.average_checkpoints or 0
    if len(paths := checkpoints.numbered()[-wanted:]) < 2:
        log.warning(f"There is no {AVERAGE_NAME}, since the run has fewer than two checkpoints. Lower save_freq.")
        return
    metrics = metrics_of(plan, checkpoints.put(average_checkpoints(paths)))
    log.info(f"{AVERAGE_NAME} is the mean of {', '.join(path.name for path in paths)}. Validation: {listed(metrics)}")


def _resume_advice(config: Config, folder: RunFolder, pretrained_model: Path | None, is_launched: bool) -> str:
    where = "To resume, on every node and with the launcher's options as before" if is_launched else "To resume"
    launcher = "torchrun ..." if "TORCHELASTIC_RUN_ID" in os.environ else None
    return f"{where}:\n  {resume_command(config, folder, pretrained_model, launcher)}"


@contextmanager
def _logging_errors(folder: RunFolder) -> Iterator[None]:
    """Write an error of the block to the run's log, and explain a full disk."""
    try:
        yield
    except Exception as error:
        log.error(str(error), exc_info=not isinstance(error, TimbrelError), extra={"file_only": True})
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise TimbrelError(
                f"Cannot write to {error.filename or folder.path}: {error.strerror}. The checkpoints are intact.",
                "Free some space, then resume.",
            ) from error
        raise


def resume_command(config: Config, folder: RunFolder, pretrained_model: Path | None, launcher: str | None) -> str:
    """Return the command that resumes a run. Give `pretrained_model` if it has saved nothing since it began from it."""
    script = Path(sys.argv[0]) if sys.argv else Path()
    is_own_script = script.name == "train.py" and script.resolve().parent == Path(__file__).resolve().parents[2]
    program = [str(script)] if is_own_script else ["-m", "timbrel", "train"]
    start = [] if pretrained_model is None else flag("-p", str(pretrained_model))
    words = _joined([*program, *config.arguments, *([] if config.names_its_run else folder.arguments()), *start])
    return f"{launcher or _joined([_program('python')])} {words}"


def _program(name: str) -> str:
    """Name a program of this environment, by its full path if that is not on PATH, as after `make demo`."""
    beside_python = Path(sys.executable).with_name(name)
    if not beside_python.is_file():
        return sys.executable if name == "python" else name
    return name if str(beside_python.parent) in os.get_exec_path() else str(beside_python)


def _joined(words: Sequence[str]) -> str:
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
