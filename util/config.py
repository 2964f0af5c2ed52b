"""YAML configs as plain trees: reading, `extends`, overrides and differences."""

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


def parse_overrides(overrides: Iterable[str], example: str = "optimizer.lr=1e-4") -> Tree:
    """The tree that `key.path=value` words spell. Values are YAML; a later word wins."""
    tree: Tree = {}
    for override in overrides:
        path, equals, text = override.partition("=")
        keys = path.strip().split(".")
        if not equals or not all(keys):
            raise TimbrelError(f"'{override}' is not an override. Write key.path=value, such as {example}.")
        try:
            value = yaml.load(text, _Loader)
        except (yaml.YAMLError, ValueError) as error:
            raise TimbrelError(
                f"The value in '{override}' is not valid YAML. Check its brackets and quotes."
            ) from error
        for key in reversed(keys):
            value = {key: value}
        tree = merge(tree, value)
    return tree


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
