"""YAML configs as untyped trees: reading, `extends`, overrides and differences."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

import yaml
from munch import Munch, munchify

from util.config.parsing import MAX_SIZE, TOO_DEEP, Budget, TooLargeError, explain, parse_yaml, shortened
from util.errors import TimbrelError
from util.text import read_text

Tree = dict[str, Any]
MAX_CHAIN = 20  # configs that extend one another


def read_config(path: Path, find_parent: Callable[[str, Path], Path] = lambda name, folder: folder / name) -> Munch:
    """Read a file's settings, laid over those of the configs that it `extends`."""
    return merge_chain(read_chain(path, find_parent).values())


def read_chain(path: Path, find_parent: Callable[[str, Path], Path]) -> dict[Path, Tree]:
    """Read a file and each config that it extends in turn. Returns each one's own settings, by its resolved path.

    `find_parent(name, folder)` turns the value of `extends`, in a file in `folder`, into a path.
    """
    chain: dict[Path, Tree] = {}
    while True:
        if path.resolve() in chain:
            raise TimbrelError(f"{path} extends itself, directly or through other configs. Remove one `extends`.")
        if len(chain) == MAX_CHAIN:
            raise TimbrelError(f"{next(iter(chain))} is built of more than {MAX_CHAIN} configs. Merge some.")
        tree = chain[path.resolve()] = read_yaml(path)
        if (parent := tree.pop("extends", None)) is None:
            return chain
        if not isinstance(parent, str):
            raise TimbrelError(f"{path}: `extends` takes one config's name or path, such as `extends: vits`.")
        try:
            path = find_parent(parent, path.parent)
        except (OSError, ValueError) as error:  # a name that the system cannot take
            raise TimbrelError(f"{path}: cannot look for '{shortened(parent)}'. Check `extends`.") from error


def merge_chain(trees: Iterable[Tree]) -> Munch:
    """Merge trees of which each extends the next."""
    return reduce(merge, reversed(list(trees)), Munch())


def read_yaml(path: Path) -> Tree:
    """Read one file's settings as they are written."""
    if path.is_file() and path.stat().st_size > MAX_SIZE:
        raise TimbrelError(f"{path} is larger than the {MAX_SIZE:,} bytes that a config may be. Is it the right file?")
    try:
        tree = parse_yaml(read_text(path), Budget())
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise TimbrelError(f"{path}{line}: {explain(error)}") from error
    if not isinstance(tree, dict):
        raise TimbrelError(f"{path} holds no `key: value` settings. Start from a shipped config: `extends: vits`.")
    return tree


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Munch:
    """Lay `changes` over `base`. A section whose `type` changes starts afresh, since its keys no longer apply."""
    changes_type = "type" in base and "type" in changes and base["type"] != changes["type"]
    merged = {} if changes_type else dict(base)
    for key, value in changes.items():
        both_sections = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both_sections else value
    return munchify(merged)


def override_words(overrides: Iterable[str] | Mapping[str, Any]) -> list[str]:
    """Return overrides as the words that a command line would give."""
    if not isinstance(overrides, Mapping):
        return [overrides] if isinstance(overrides, str) else list(overrides)
    try:
        Budget().spend_on_value(dict(overrides), 0)
        return [json.dumps(dict(overrides), ensure_ascii=False, default=os.fspath)] if overrides else []
    except TooLargeError as error:
        raise TimbrelError(f"In the overrides, {explain(error)}") from error
    except (TypeError, ValueError) as error:
        raise TimbrelError(f"Overrides can hold only numbers, text, paths, lists and dictionaries: {error}.") from error


def parse_overrides(overrides: Iterable[str], example: str = "optimizer.lr=1e-4") -> Tree:
    """Parse `key.path=value` words with YAML values, and JSON objects, into one tree. A later word wins."""
    tree: Tree = {}
    budget, size = Budget(), 0
    for override in overrides:
        if not isinstance(override, str):
            raise TimbrelError(f"An override is text, such as '{example}', not a {type(override).__name__}.")
        if (size := size + len(override)) > MAX_SIZE:
            raise TimbrelError(f"The overrides have more than {MAX_SIZE:,} characters. Give only what you change.")
        try:
            for keys, value in _changes(override, example, budget):
                for key in reversed(keys):
                    value = {key: value}
                tree = merge(tree, value)
        except TooLargeError as error:
            raise TimbrelError(f"With the override '{shortened(override)}', {explain(error)}") from error
        except yaml.MarkedYAMLError as error:
            raise TimbrelError(
                f"The value in '{shortened(override)}' is not valid YAML: {explain(error)} "
                "Check its brackets and quotes."
            ) from error
    return tree


def _changes(override: str, example: str, budget: Budget) -> Iterable[tuple[list[str], Any]]:
    """Yield the path of keys and the value of each setting in one override."""

    def keys_of(path: str) -> list[str]:
        keys = path.split(".")
        for depth, key in enumerate(keys, 1):
            budget.spend(depth, key)
        return keys

    if override.lstrip().startswith("{"):
        for path, value in _json_override(override).items():
            keys = keys_of(path)
            budget.spend_on_value(value, len(keys))
            yield keys, value
        return
    path, equals, text = override.partition("=")
    if not equals or not all(keys := keys_of(path.strip())):
        raise TimbrelError(f"'{shortened(override)}' is not an override. Write key.path=value, such as {example}.")
    yield keys, parse_yaml(text, budget, len(keys))


def _json_override(override: str) -> Tree:
    def without_repeats(pairs: list[tuple[str, Any]]) -> Tree:
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise ValueError(f"'{key}' is set twice")
        return dict(pairs)

    try:
        return json.loads(override, object_pairs_hook=without_repeats)
    except RecursionError as error:
        raise TooLargeError(problem=TOO_DEEP) from error
    except ValueError as error:
        raise TimbrelError(
            f"The override {shortened(override)} is not valid JSON: {error}. "
            """Put keys in double quotes and the whole in single ones: '{"optimizer": {"lr": 1e-4}}'"""
        ) from error


def leaves(tree: Mapping[str, Any], prefix: str = "") -> Tree:
    """Flatten a tree into its values by `key.path`."""
    found: Tree = {}
    for key, value in tree.items():
        found |= leaves(value, f"{prefix}{key}.") if isinstance(value, dict) and value else {f"{prefix}{key}": value}
    return found


def differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> list[str]:
    """Return a `key.path: old -> new` line for each setting that differs."""
    lines = []
    for key in {**old, **new}:
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            lines += differences(before, after, f"{prefix}{key}.")
        elif before != after:
            lines.append(f"{prefix}{key}: {before} -> {after}")
    return lines
