"""A run from start to end: claim its folder, find where it starts, prepare its data, launch."""

import logging
import os
import shlex
import subprocess
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from timbrel.training.config import Config, load_config
from timbrel.training.data import list_recordings, measure, prepare_data
from timbrel.training.hardware import choose_hardware
from timbrel.training.jury import check_judges
from timbrel.training.launch import launch
from timbrel.training.loop import Loop
from timbrel.training.plan import Plan
from timbrel.training.ranks import Ranks
from timbrel.training.run_folder import RunFolder
from timbrel.training.settings import RunSettings
from timbrel.training.shelf import Shelf
from timbrel.training.start import Start
from util.errors import TimbrelError
from util.log import log, log_to_file, log_to_terminal

PathLike = str | os.PathLike[str]


def train(
    model_config: PathLike,
    *,
    data: PathLike | None = None,
    sources: PathLike | None = None,
    exp_name: str | None = None,
    model_name: str | None = None,
    log_dir: PathLike = "exp",
    pretrained_model: PathLike | None = None,
    overrides: Iterable[str] = (),
) -> Path:
    """What `timbrel train` does, with arguments named after its flags. Returns the run's folder."""
    config = load_config(model_config, overrides, data, sources)
    folder = RunFolder.named(log_dir, model_name or config.name, exp_name)
    launch_run(config, folder, pretrained_model)
    return folder.path


def launch_run(config: Config, folder: RunFolder, pretrained_model: PathLike | None, is_compared: bool = False) -> Plan:
    start = None
    if pretrained_model:
        start = Start.read(Path(pretrained_model).expanduser(), resumes=not config.settings.load_only_params)
    with log_to_terminal(), folder.claimed(), log_to_file(folder.log):
        log.info(f"Run folder: {folder.path}")
        try:
            plan = _plan(config, folder, start, is_compared)
            launch(partial(_train_rank, plan), plan.hardware)
        except KeyboardInterrupt:
            log.info("Stopped. Without -p, the same command goes on from the newest checkpoint.")
            raise
        except Exception as error:
            log.error(str(error), exc_info=not isinstance(error, TimbrelError), extra={"file_only": True})
            raise
        if folder.tensorboard.is_dir():
            log.info(f"See the curves, figures and audio with: {_tensorboard_command(folder)}")
    return plan


def _plan(config: Config, folder: RunFolder, start: Start | None, is_compared: bool) -> Plan:
    """Quick checks come first, so that a mistake never waits for feature extraction."""
    settings = config.settings
    shelf = Shelf(folder.checkpoints, folder.run_id(), settings.keep_checkpoints)
    if start is None and (latest := shelf.latest()) is not None:
        afresh = "folder with -o" if is_compared else "name with -e"
        log.info(f"This run already has checkpoints, so it goes on. For a fresh start, choose another {afresh}.")
        start = Start.read(latest, resumes=True)
    recordings = list_recordings(settings)
    if start is not None:
        settings = start.with_same_encoder(settings)
    settings = settings.model_copy(update={"content": settings.content.pinned()})
    if start is not None:
        start.check_settings(settings)
        start.check_speakers({recording.speaker for recording in recordings}, among=True)

    hardware = choose_hardware(settings)
    check_judges(settings)
    corpus = prepare_data(settings, recordings, hardware.device(0))
    torch.cuda.empty_cache()  # the encoder's memory goes back before the training processes want it
    if not corpus.items["valid"]:
        log.warning("No recording can be held out, so validation uses training items and will flatter the model.")
    if start is not None and start.resumes:
        start.check_speakers(corpus.speakers)
        if changes := start.changes(settings, RunSettings.model_fields):
            log.info(f"Changed since the checkpoint: {'; '.join(changes)}.")
        statistics = start.statistics
    else:
        statistics = measure(corpus)
    return Plan(replace(config, settings=settings), folder, shelf, start, hardware, corpus, statistics, is_compared)


def _train_rank(plan: Plan, ranks: Ranks) -> None:
    with ExitStack() as stack:
        if not ranks.writes:
            log.setLevel(logging.CRITICAL)
        elif ranks.size > 1:  # a new process, without the launcher's handlers
            stack.enter_context(log_to_terminal())
            stack.enter_context(log_to_file(plan.folder.log))
        Loop(plan, ranks).run()


def _tensorboard_command(folder: RunFolder) -> str:
    """By its full path where it is not on PATH, as after `make demo`."""
    beside_python = Path(sys.executable).with_name("tensorboard")
    on_path = str(beside_python.parent) in os.get_exec_path()
    program = str(beside_python) if beside_python.is_file() and not on_path else "tensorboard"
    words = [program, "--logdir", str(folder.tensorboard)]
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
