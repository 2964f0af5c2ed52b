"""The settings of a run that goes on from a checkpoint.

A resumed run takes its stored settings, then the keys that the user has edited in their own config files, then the
command's overrides. A change to a shipped config is no edit, since an upgrade brings such changes too.
"""

import json
import shlex
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from munch import unmunchify

from dataset.corpora import folders_of
from model.files.checkpoints import Checkpoint
from timbrel.easyvc.config import is_easyvc
from timbrel.training.checkpoints.resume import ResumePoint
from timbrel.training.config.loading import RESUME_FLAG, Config, ConfigFile, flag, shipped_configs
from timbrel.training.config.settings import RunSettings
from timbrel.training.setup.run_folder import PathLike, RunFolder
from util.config.settings import parse_settings
from util.config.tree import Tree, leaves, merge, override_words, parse_overrides, read_config, read_yaml
from util.errors import Problem, TimbrelError
from util.files import user_path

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
    file, words = ConfigFile.read(name), override_words(overrides)
    changes = parse_overrides(words)
    asked = merge(file.tree, changes)
    mode = parse_settings(RunSettings, {"trainer": "", "load_only_params": asked.get("load_only_params", False)})
    start = _expected_start(None if reset else folder, pretrained_model, mode.load_only_params)
    if start is None or is_easyvc(file.tree):
        return file.configured(words, data, sources)

    then = _own_config_of(start)
    if not start.resumes or then.get("extends", file.own["extends"]) != file.own["extends"]:  # another recipe
        names_data = data is not None or "data" in changes or asked.get("data") is not None
        return (file if names_data else _with_data_of(start, file)).configured(words, data, sources)

    tree = _with_edits(start.config, then, file.own, file.tree)
    # These describe the command and the machine, which may be others than those that wrote the checkpoint.
    tree |= {key: file.tree.get(key, RunSettings.model_fields[key].default) for key in ("load_only_params", "dump_dir")}
    tree = merge(tree, {"distributed": {"rendezvous": leaves(file.tree).get("distributed.rendezvous")}})
    named = leaves(merge(tree, changes))
    for section in ("content", "speaker", "vocoder"):  # a revision holds only for the name that it was pinned for
        if f"{section}.revision" in named and named.get(f"{section}.name") != start.config[section].get("name"):
            tree = merge(tree, {section: {"revision": leaves(file.tree).get(f"{section}.revision")}})
    config = replace(file, tree=tree).configured(words, data, sources)

    written = {"trainer": asked.get("trainer")}
    if config.settings.trainer == asked.get("trainer"):
        with suppress(TimbrelError):  # the overrides may fit only the run's own model
            written = leaves(file.configured(words, data, sources).settings.model_dump(mode="json"))
    return _with_notice_of_kept_settings(config, written)


def stored_config(
    folder: RunFolder, overrides: Iterable[str] | Mapping[str, Any], data: PathLike | None, sources: PathLike | None
) -> Config:
    """Load the settings with which the run was last started, as `--resume` does. It reads none of the user's files."""
    if not any(folder.checkpoints.glob("*.pth")):
        has_begun = folder.log.is_file()
        remedy = "Start it with its first command." if has_begun else "Give a run's folder, such as exp/vits/exp1."
        raise TimbrelError(f"{folder.path} holds no checkpoint to resume.", remedy, key="resume")
    newest = _newest(folder)
    tree: Tree = newest.config if newest else {}
    if folder.resolved_config.is_file() or newest is None:
        tree = merge(tree, read_config(folder.resolved_config))
    text = folder.config.read_bytes() if folder.config.is_file() else yaml.safe_dump(unmunchify(tree)).encode()
    naming, own = tuple(flag(RESUME_FLAG, str(folder.path))), _own_config_of(newest) if newest else {}
    file = ConfigFile(folder.resolved_config, naming, text, {**tree, "load_only_params": False}, own)
    return file.configured(overrides, data, sources)


def _expected_start(folder: RunFolder | None, given_path: PathLike | None, weights_only: bool) -> ResumePoint | None:
    """Foresee the checkpoint that `choose_start` will pick. That needs the settings, and reports any fault later."""
    newest, given = _newest(folder) if folder else None, None
    if given_path:
        with suppress(TimbrelError):
            given = ResumePoint.read(user_path(given_path), resumes=not weights_only)
    if given is None or newest is None:
        return given or newest
    is_own = given.run_id == newest.run_id
    return given if is_own and (given.resumes or not given.began(newest)) else newest


def _newest(folder: RunFolder) -> ResumePoint | None:
    """Return the run's own checkpoint that has come furthest, without verifying it."""
    order = {}
    for path in folder.checkpoints.glob("*.pth"):
        with suppress(OSError, TimbrelError):
            if folder.wrote((checkpoint := Checkpoint.load(path, lazily=True)).run_id):
                order[path] = checkpoint.iters, path.stat().st_mtime_ns
    return ResumePoint.read(max(order, key=order.__getitem__), resumes=True) if order else None


def _own_config_of(start: ResumePoint) -> Tree:
    """Return `ConfigFile.own` as it was when a checkpoint was written, or as much of it as is known.

    A checkpoint that does not record it may still lie in its run's folder, which has the file of the last start.
    """
    if start.own_config is not None:
        return start.own_config
    folder, shipped = RunFolder(start.path.parent.parent), shipped_configs()
    with suppress(OSError, ValueError, TimbrelError):
        starts = [one for one in folder.starts() if one["arguments"][0] == "-c"]
        if folder.wrote(start.run_id) and starts and starts[-1]["step"] < start.progress.steps:
            name = Path(starts[-1]["arguments"][1]).as_posix()
            for short in shipped:
                if name == short or f"/{name}".endswith(f"/configs/{short}.yaml"):
                    return {"extends": short}
            own = read_yaml(folder.config)
            return {key: value for key, value in own.items() if key != "extends" or value in shipped}
    return {}


def _with_edits(stored: Tree, then: Tree, now: Tree, today: Tree) -> Tree:
    """Give each key that differs between `then` and `now` the value that it has `today`, and keep the rest `stored`."""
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
    """A command that names no data means the checkpoint's, and not the demo corpus."""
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
    key, value = next(iter(differing.items()))
    example = shlex.quote(f"{key}={json.dumps(value, ensure_ascii=False)}")
    remedy = "For that decoder, add --reset or choose another -e."
    if key != "trainer":
        remedy = f"Earlier overrides stay, and edits of a shipped config do not count. To change one, add: {example}"
    notice = Problem(f"The run keeps its own settings where the config has others: {lines}.", remedy, key="overrides")
    return replace(config, notices=(*config.notices, notice))
