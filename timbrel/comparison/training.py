"""Bringing one entry of a comparison to the end of its budget."""

from functools import partial

from model.checkpoint import Checkpoint
from timbrel.training.config import Config
from timbrel.training.position import Position
from timbrel.training.run import launch_run
from timbrel.training.run_folder import RunFolder
from timbrel.training.settings import RunSettings
from timbrel.training.shelf import Shelf
from timbrel.training.start import Start
from util.errors import TimbrelError
from util.isolation import in_own_process
from util.log import log

# The budget may grow, and these decide nothing that is compared.
_MAY_CHANGE = {"max_minutes", "max_steps", "valid_freq", "save_freq", "show_freq", "valid_items", "valid_previews"}
_MAY_CHANGE |= {"data", "sources", "dump_dir", "num_workers", "keep_checkpoints", "judges"}


def train_entry(config: Config, folder: RunFolder) -> None:
    """It goes on from what the folder holds, in a process of its own, so that no crash reaches other entries."""
    settings = config.settings
    latest = None
    if folder.checkpoints.is_dir():
        latest = Shelf(folder.checkpoints, folder.run_id(), settings.keep_checkpoints).latest()
    if latest is not None:
        start = Start.read(latest, resumes=True)
        if changes := start.changes(start.with_same_encoder(settings), RunSettings.model_fields.keys() - _MAY_CHANGE):
            raise TimbrelError(
                f"{folder.path} was begun with other settings ({'; '.join(sorted(changes))}). "
                "Remove that folder to train it afresh, or choose another -o."
            )
        position = Position(**Checkpoint.load(latest, lazily=True).training["position"])
        if limit := settings.limits.reached(position):
            log.info(f"{folder.path} has already reached {limit}.")
            return
    in_own_process(partial(_train, config, folder))


def _train(config: Config, folder: RunFolder) -> None:
    launch_run(config, folder, None)
