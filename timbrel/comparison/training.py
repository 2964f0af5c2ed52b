"""Bringing one entry of a comparison to the end of its budget."""

from collections.abc import Iterator
from functools import partial

from model.settings import SAMPLING
from timbrel.training.config import Config
from timbrel.training.plan import limits_of
from timbrel.training.run import launch_run
from timbrel.training.run_folder import RunFolder
from timbrel.training.settings import RunSettings
from timbrel.training.shelf import Shelf
from timbrel.training.start import Start
from util.atomic import write_bytes
from util.errors import TimbrelError
from util.isolation import in_own_process
from util.log import log

# The budget may grow, the digest vouches for the data and its split, and the rest decide no weight.
_MAY_CHANGE = {"max_minutes", "max_steps", "data", "split", "sources", "dump_dir", "num_workers", "keep_checkpoints"}
_MAY_CHANGE |= {"valid_freq", "save_freq", "show_freq", "valid_items", "valid_previews", "judges"}
_MAY_CHANGE |= {"verbosity", "histogram_freq", "valid_train_items", "max_skipped_steps"}


def train_entry(config: Config, folder: RunFolder, data_digest: str) -> None:
    """It goes on from what the folder holds, in a process of its own, so that no crash reaches other entries."""
    settings, digest_file = config.settings, folder.path / "data_digest"
    with folder.claimed():
        shelf = Shelf(folder.checkpoints, folder.run_id(), settings.keep_checkpoints)
        if (latest := shelf.latest()) is None:
            write_bytes(digest_file, data_digest.encode())
        else:
            start = Start.read(latest, resumes=True)
            obstacles = list(_obstacles(start, settings))
            if not digest_file.is_file() or digest_file.read_text(encoding="utf-8") != data_digest:
                obstacles.append("was begun on other recordings, or with another split")
            if obstacles:
                raise TimbrelError(
                    f"{folder.path} {', and '.join(obstacles)}. "
                    "Remove that folder to train it afresh, or choose another -o."
                )
            limit = limits_of(settings, is_compared=True).reached(start.position)
            if limit and folder.validation_at(start.position.steps):
                log.info(f"{folder.path} has already reached {limit}.")
                return
    in_own_process(partial(_train, config, folder))


def _obstacles(start: Start, settings: RunSettings) -> Iterator[str]:
    changes = start.changes(start.with_same_encoder(settings), RunSettings.model_fields.keys() - _MAY_CHANGE)
    if changes := sorted(change for change in changes if not change.startswith(f"decoder_params.{SAMPLING}.")):
        yield f"was begun with other settings ({'; '.join(changes)})"
    minutes, steps, position = settings.max_minutes, settings.max_steps, start.position
    # A run's last step ends a little after its own minutes.
    if (steps and position.steps > steps) or (
        minutes and minutes != start.config["max_minutes"] and position.seconds > 60 * minutes
    ):
        yield f"has gone past this budget, with {position.steps} steps in {position.seconds / 60:.1f} minutes"


def _train(config: Config, folder: RunFolder) -> None:
    launch_run(config, folder, None, is_compared=True)
