"""The settings of a run that goes on from a checkpoint.

A resumed run takes its stored settings, then the keys that the user has edited in their own config files, then the
command's overrides. A change to a shipped config is no edit, since an upgrade brings such changes too.
"""

import json
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import yaml
from munch import unmunchify

from dataset.corpora import folders_of
from timbrel.easyvc.config import is_easyvc
from timbrel.training.checkpoints.manager import CheckpointManager
from timbrel.training.checkpoints.resume import ResumePoint, is_fixed, preferred
from timbrel.training.config.loading import RESUME_FLAG, Config, ConfigFile, flag
from timbrel.training.config.settings import RunSettings
from timbrel.training.setup.old_runs import own_config_of
from timbrel.training.setup.run_folder import PathLike, RunFolder
from util.config.settings import parse_settings
from util.config.tree import Tree, leaves, merge, override_words, parse_overrides, read_config
from util.errors import Problem, TimbrelError
from util.files import user_path
from util.log import silenced

# A config is expected to leave these to the command or to the run, so a difference in them needs no warning.
_FILLED_IN = ("data", "sources", "base", "skip_weights")


def config_for_run(
    folder: RunFolder,
    name: PathLike,
    overrides: Iterable[str] | Mapping[str, Any] = (),
    data: PathLike | None = None,
    sources: PathLike | None = None,
    pretrained_model: PathLike | None = None,
    reset: bool = False,
) -> Config:
    """Load the config `name` for a run in `folder`, with the stored settings of any checkpoint that it resumes."""
    try:
        file = ConfigFile.read(name)
    except TimbrelError as error:
        if reset or not folder.has_checkpoints:
            raise
        command = shlex.join(flag(RESUME_FLAG, str(folder.path)))
        remedy = f"{error.problem.remedy}\nThe run goes on without its config if you give {command} in place of -c."
        raise TimbrelError(error.problem.cause, remedy.strip(), key="resume") from error
    changes = parse_overrides(words := override_words(overrides))
    asked, given = merge(file.tree, changes), None
    if pretrained_model:
        mode = parse_settings(RunSettings, {"trainer": "", "load_only_params": asked.get("load_only_params", False)})
        with suppress(TimbrelError):  # `read_given` reports it
            given = ResumePoint.read(user_path(pretrained_model), resumes=not mode.load_only_params)
    start = preferred(given, None if reset else _newest(folder))
    if start is None or is_easyvc(file.tree):
        return file.configured(words, data, sources)

    then = own_config_of(start)
    if not start.resumes or then.get("extends", file.own["extends"]) != file.own["extends"]:  # another recipe
        names_data = data is not None or "data" in changes or asked.get("data") is not None
        return (file if names_data else _with_data_of(start, file)).configured(words, data, sources)

    config = replace(file, tree=_resumed_tree(start.config, then, file, changes)).configured(words, data, sources)
    written = {"trainer": asked.get("trainer")}
    if config.settings.trainer == asked.get("trainer"):
        with suppress(TimbrelError):  # the overrides may fit only the run's own model
            written = leaves(file.configured(words, data, sources).settings.model_dump(mode="json"))
    return _with_notice_of_kept_settings(config, written)


def stored_config(
    folder: RunFolder, overrides: Iterable[str] | Mapping[str, Any], data: PathLike | None, sources: PathLike | None
) -> Config:
    """Load the settings with which the run was last started, as `--resume` does. It reads none of the user's files."""
    if not folder.has_checkpoints:
        has_begun = folder.log.is_file()
        remedy = "Start it with its first command." if has_begun else "Give a run's folder, such as exp/vits/exp1."
        raise TimbrelError(f"{folder.path} holds no checkpoint to resume.", remedy, key="resume")
    newest, words = _newest(folder), override_words(overrides)
    tree, own = (newest.config, own_config_of(newest)) if newest else ({}, {})
    if folder.resolved_config.is_file() or newest is None:
        tree = merge(tree, read_config(folder.resolved_config))
    text = folder.config.read_bytes() if folder.config.is_file() else yaml.safe_dump(unmunchify(tree)).encode()
    tree = _without_stale_revisions({**tree, "load_only_params": False}, tree, parse_overrides(words), {})
    naming = tuple(flag(RESUME_FLAG, str(folder.path)))
    return ConfigFile(folder.resolved_config, naming, text, tree, own).configured(words, data, sources)


def _newest(folder: RunFolder) -> ResumePoint | None:
    """Return the checkpoint from which the run in this folder would go on, if it has one. This writes nothing."""
    with silenced(), suppress(OSError):  # the run itself reports a damaged file or folder
        if folder.has_run_id and (path := CheckpointManager(folder.checkpoints, folder.run_id()).latest()):
            return ResumePoint.read(path, resumes=True)
    return None


def _resumed_tree(stored: Tree, then: Tree, file: ConfigFile, overrides: Tree) -> Tree:
    """Return the `stored` settings with the edits that the user has made to `file` since it was as `then`."""
    tree, written = _with_edits(stored, then, file.own, file.tree), leaves(file.tree)
    # These describe the command and the machine, which may be others than those that wrote the checkpoint.
    tree |= {key: file.tree.get(key, RunSettings.model_fields[key].default) for key in ("load_only_params", "dump_dir")}
    tree = merge(tree, {"distributed": {"rendezvous": written.get("distributed.rendezvous")}})
    return _without_stale_revisions(tree, stored, overrides, written)


def _without_stale_revisions(tree: Tree, stored: Tree, overrides: Tree, written: Tree) -> Tree:
    """Drop the pinned revision of a pretrained model whose name has changed, for any that the config has `written`."""
    named = leaves(merge(tree, overrides))
    for section in ("content", "live_content", "speaker", "vocoder"):
        if f"{section}.revision" in named and named.get(f"{section}.name") != (stored[section] or {}).get("name"):
            tree = merge(tree, {section: {"revision": written.get(f"{section}.revision")}})
    return tree


def _with_edits(stored: Tree, then: Tree, now: Tree, today: Tree) -> Tree:
    """Apply the user's edits to the `stored` settings.

    `then` and `now` are the user's own keys at the checkpoint and at present. A key that differs between them takes
    its value from `today`, the whole present config, so that a deleted key returns to the shipped value.
    """
    edited = dict(stored)
    for key in {**then, **now}.keys() - {"extends"}:
        if then.get(key, ...) == now.get(key, ...):
            continue
        sections = kept, before, after, current = [one.get(key, {}) for one in (stored, then, now, today)]
        if all(isinstance(one, dict) for one in sections) and (
            before.get("type") == after.get("type") or kept.get("type") == current.get("type")
        ):
            edited[key] = _with_edits(*sections)
        elif key in today:
            edited[key] = today[key]
        else:
            edited.pop(key, None)
    return edited


def _with_data_of(start: ResumePoint, file: ConfigFile) -> ConfigFile:
    """Give a config that names no data the checkpoint's, and not the demo corpus."""
    if not start.config["data"] or start.config["easyvc"]:
        return file
    inherited = {key: start.config[key] for key in ("data", "sources", "single_speaker") if not file.tree.get(key)}
    folders = ", ".join(map(str, folders_of(start.config["data"])))
    notice = Problem(f"Using the checkpoint's data, {folders}.", "--data names other recordings.", key="recordings")
    return replace(file, tree={**file.tree, **inherited}, notices=(notice,))


def _with_notice_of_kept_settings(config: Config, written: Tree) -> Config:
    """Warn of the settings in which the run differs from the config that was named, whose leaves are `written`."""
    kept = leaves(config.settings.model_dump(mode="json"))
    differing = {
        key: value
        for key, value in written.items()
        if kept.get(key, value) != value and key.partition(".")[0] not in _FILLED_IN and not key.endswith(".revision")
    }
    if not differing:
        return config
    lines = "; ".join(f"{key} is {kept[key]}, not {value}" for key, value in differing.items())
    remedy = "For the config's model, add --reset or choose another -e."
    if key := next((key for key in differing if key != "single_speaker" and not is_fixed(key, config.settings)), None):
        example = shlex.quote(f"{key}={json.dumps(differing[key], ensure_ascii=False)}")
        remedy = f"Earlier overrides stay, and edits of a shipped config do not count. To change one, add: {example}"
    notice = Problem(f"The run keeps its own settings where the config has others: {lines}.", remedy, key="overrides")
    return replace(config, notices=(*config.notices, notice))
