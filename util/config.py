"""YAML configs as plain trees: reading, `extends`, overrides and differences."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from util.errors import TimbrelError
from util.text import read_text

Tree = dict[str, Any]


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, where PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"'{key.value}' is set twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_config(path: Path, find_parent: Callable[[str, Path], Path], _children: tuple[Path, ...] = ()) -> Tree:
    """The file's settings, laid over those of the config that it `extends`.

    `find_parent(name, folder)` turns the value of `extends`, in a file in `folder`, into a path.
    """
    if path.resolve() in _children:
        raise TimbrelError(f"{path} extends itself, directly or through other configs. Remove one `extends`.")
    tree = _read_yaml(path)
    parent = tree.pop("extends", None)
    if parent is None:
        return tree
    if not isinstance(parent, str):
        raise TimbrelError(f"{path}: `extends` takes one config's name or path, such as `extends: vits`.")
    return merge(read_config(find_parent(parent, path.parent), find_parent, (*_children, path.resolve())), tree)


def _read_yaml(path: Path) -> Tree:
    try:
        tree = yaml.load(read_text(path), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        fix = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        raise TimbrelError(f"{path}{line}: {error.problem}.{fix}") from error
    except (yaml.YAMLError, ValueError) as error:
        raise TimbrelError(f"{path} is not a YAML config: {str(error).splitlines()[0]}.") from error
    if not isinstance(tree, dict):
        raise TimbrelError(f"{path} holds no `key: value` settings. Start from a shipped config: `extends: vits`.")
    return tree


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Tree:
    """`changes` laid over `base`. A section whose `type` changes starts afresh: its other keys no longer apply."""
    changes_type = "type" in base and "type" in changes and base["type"] != changes["type"]
    merged = {} if changes_type else dict(base)
    for key, value in changes.items():
        both_sections = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merge(merged[key], value) if both_sections else value
    return merged


def override_words(overrides: Iterable[str] | Mapping[str, Any]) -> list[str]:
    """Overrides as a command line would give them."""
    if not isinstance(overrides, Mapping):
        return [overrides] if isinstance(overrides, str) else list(overrides)
    try:
        return [json.dumps(dict(overrides), ensure_ascii=False, default=os.fspath)] if overrides else []
    except TypeError as error:
        raise TimbrelError(f"Overrides can hold only numbers, text, paths, lists and dictionaries: {error}.") from error


def _is_json(override: str) -> bool:
    return override.lstrip().startswith("{")


def parse_overrides(overrides: Iterable[str], example: str = "optimizer.lr=1e-4") -> Tree:
    """The tree that `key.path=value` words with YAML values, and JSON objects, spell. A later word wins."""
    tree: Tree = {}
    for override in overrides:
        for path, value in _json_override(override).items() if _is_json(override) else [_override(override, example)]:
            for key in reversed(path.split(".")):
                value = {key: value}
            tree = merge(tree, value)
    return tree


def _override(override: str, example: str) -> tuple[str, Any]:
    path, equals, text = override.partition("=")
    if not equals or not all(path.strip().split(".")):
        raise TimbrelError(f"'{override}' is not an override. Write key.path=value, such as {example}.")
    try:
        return path.strip(), yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError) as error:
        raise TimbrelError(f"The value in '{override}' is not valid YAML. Check its brackets and quotes.") from error


def _json_override(override: str) -> Tree:
    def without_repeats(pairs: list[tuple[str, Any]]) -> Tree:
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise ValueError(f"'{key}' is set twice")
        return dict(pairs)

    try:
        return json.loads(override, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise TimbrelError(
            f"The override {override[:200]} is not valid JSON: {error}. "
            """Put keys in double quotes and the whole in single ones: '{"optimizer": {"lr": 1e-4}}'"""
        ) from error


def differences(old: Mapping[str, Any], new: Mapping[str, Any], prefix: str = "") -> list[str]:
    """A `key.path: old -> new` line for each setting that differs."""
    lines = []
    for key in {**old, **new}:
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            lines += differences(before, after, f"{prefix}{key}.")
        elif before != after:
            lines.append(f"{prefix}{key}: {before} -> {after}")
    return lines
