"""What the first lines of a run say of its settings: where it will end, and what has changed unasked."""

import json
import shlex
from dataclasses import replace

from timbrel.training.checkpoints.resume import ResumePoint
from timbrel.training.config.loading import Config
from timbrel.training.config.settings import RunSettings
from timbrel.training.progress import LIMIT_KEYS
from timbrel.training.setup.run_folder import RunFolder
from util.config.tree import leaves
from util.log import log

_OF_NO_CONSEQUENCE = {"load_only_params", "skip_weights", "dump_dir", "verbosity", "num_workers", "config_version"}


def tell_limits(config: Config) -> None:
    limits = {key: value for key in LIMIT_KEYS if (value := getattr(config.settings, key)) is not None}
    named = {key: f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}" for key, value in limits.items()}
    more = [f"early_stopping={config.settings.early_stopping}"] * bool(config.settings.early_stopping)
    log.info(f"The run ends at {'the first of ' * (len(named) + len(more) > 1)}{', '.join([*named.values(), *more])}.")
    asked = [named[key] for key in limits if config.sets(key)]
    if asked and "max_minutes" in limits and not config.sets("max_minutes"):
        log.warning(
            f"The config's {named['max_minutes']} ends the run even if it has not reached {' or '.join(asked)}. "
            "Add max_minutes=null to go on for as long as that takes."
        )


def warn_of_lost_settings(start: ResumePoint, config: Config) -> None:
    """Of those that differ from the checkpoint's, though neither the command nor an edit of its config says so."""
    home = RunFolder(start.path.parent.parent)
    meant = replace(config, overridden=config.overridden | home.edited_keys(config))
    changes = start.changes(config.settings, RunSettings.model_fields.keys() - _OF_NO_CONSEQUENCE)
    lost = {key: change for change in sorted(changes) if not meant.sets(key := change.partition(":")[0])}
    before = leaves(start.config)
    lost = {key: change for key, change in lost.items() if not (key.endswith(".revision") and not before.get(key))}
    if not lost or config.names_its_run:
        return
    words = [f"{key}={json.dumps(before[key], ensure_ascii=False)}" for key in lost if key in before]
    log.warning(
        "THE SETTINGS HAVE CHANGED since the checkpoint, though this command does not set them. Is an override lost?\n"
        + "".join(f"  {change}\n" for change in lost.values())
        + f"To keep them as they were, stop this run and add: {shlex.join(words)}\n"
        + "`timbrel train --resume RUN` goes on with the settings of a run's last start."
    )
