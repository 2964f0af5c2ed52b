"""YAML configs as plain trees: reading, `extends`, overrides and differences."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from util.errors import TimbrelError
from util.text import read_text

Tree = dict[str, Any]

# Of one file, or of all overrides together, with every alias written out. docs/configuration.md states them.
MAX_SIZE = 250_000
MAX_VALUES = 20_000
MAX_DEPTH = 32
MAX_CHAIN = 20  # configs that extend one another
_MAX_DIGITS = 100
_TOO_DEEP = f"settings are nested more than {MAX_DEPTH} deep. Flatten them"

_TAG = "tag:yaml.org,2002:"
_NO_BREAK_SPACES = "\u00a0\u2007\u202f"
# PyYAML's own rules take 1e-4 for text, 010 for 8, 1:30 for 90, and a folder named 2024-01-05 for a date.
_UNQUOTED = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE|yes|Yes|YES|no|No|NO|on|On|ON|off|Off|OFF",
    "int": r"[-+]?(0|[1-9][0-9_]*|0x[0-9a-fA-F]+)",
    "float": r"[-+]?([0-9][0-9_]*\.[0-9_]*|\.[0-9][0-9_]*|[0-9][0-9_]*(?=[eE]))([eE][-+]?[0-9]+)?"
    r"|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
}


def shortened(text: str) -> str:
    """What a message can quote of the user's input."""
    return text if len(text) <= 200 else f"{text[:200]}..."


class _TooLarge(yaml.MarkedYAMLError):
    pass


class _Budget:
    """Counts what is read, so that a few lines cannot unfold into gigabytes."""

    def __init__(self) -> None:
        self._values = self._characters = 0

    def spend(self, depth: int, text: str = "") -> None:
        self._values += 1
        self._characters += len(text)
        if depth > MAX_DEPTH:
            raise _TooLarge(problem=_TOO_DEEP)
        if self._values > MAX_VALUES or self._characters > MAX_SIZE:
            raise _TooLarge(
                problem=f"there are more than {MAX_VALUES:,} keys and values, or {MAX_SIZE:,} characters, "
                "counting each use of an alias. Keep only the settings that you change"
            )

    def spend_on_value(self, value: Any, depth: int) -> None:
        self.spend(depth, value if isinstance(value, str) else "")
        if isinstance(value, dict | list | tuple):
            for part in (*value, *value.values()) if isinstance(value, dict) else value:
                self.spend_on_value(part, depth + 1)

    def spend_on_node(self, node: yaml.Node, depth: int) -> None:
        if isinstance(node, yaml.ScalarNode):
            self.spend(depth, node.value)
            return
        self.spend(depth)
        for entry in node.value:
            for part in entry if isinstance(node, yaml.MappingNode) else [entry]:
                self.spend_on_node(part, depth + 1)


def _problem(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


class _Loader(yaml.SafeLoader):
    """YAML as people type it, giving only what JSON could hold. Its limits apply before any value is built."""

    def __init__(self, text: str, budget: _Budget, depth: int) -> None:
        super().__init__(text)
        self._budget, self._depth = budget, depth

    def peek(self, index: int = 0) -> str:
        """A pasted no-break space indents and separates. Values are cut from the text itself, so a path keeps it."""
        character = super().peek(index)
        return " " if character in _NO_BREAK_SPACES else character

    def resolve(self, kind: type[yaml.Node], value: Any, implicit: Any) -> str:
        if kind is yaml.ScalarNode and implicit[0]:
            return _TAG + next((name for name, form in _UNQUOTED.items() if re.fullmatch(form, value)), "str")
        return super().resolve(kind, value, implicit)

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event = self.peek_event()
        try:
            if isinstance(event, yaml.AliasEvent) and (named := self.anchors.get(event.anchor)):
                if named.end_mark is None:
                    raise _problem(
                        f"the alias *{event.anchor} stands inside what it names. Remove it", event.start_mark
                    )
                self._budget.spend_on_node(named, self._depth)
            else:
                self._budget.spend(self._depth, getattr(event, "value", ""))
        except _TooLarge as error:
            error.problem_mark = event.start_mark
            raise
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Keys are text. A repeated one is refused, where PyYAML would silently keep the last."""
        node = super().compose_mapping_node(anchor)
        lines: dict[str, int] = {}
        for place, (key, value) in enumerate(node.value):
            if not isinstance(key, yaml.ScalarNode):
                raise _problem("a key must be a name, not a list or a section", key.start_mark)
            if key.value in lines:
                raise _problem(
                    f"'{shortened(key.value)}' is set twice, first in line {lines[key.value]}. Keep one", key.start_mark
                )
            lines[key.value] = key.start_mark.line + 1
            tag = _TAG + ("merge" if key.value == "<<" and key.style is None else "str")
            node.value[place] = yaml.ScalarNode(tag, key.value, key.start_mark, key.end_mark), value
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        kind = node.tag.removeprefix(_TAG)
        if kind not in (*_UNQUOTED, "str", "seq", "map"):
            raise _problem(f"a config has no use for the tag {shortened(kind)}. Remove it", node.start_mark)
        if kind in ("int", "float") and len(node.value) > _MAX_DIGITS:
            raise _problem(
                f"a number has more than {_MAX_DIGITS} digits. If it is text, put it in quotes", node.start_mark
            )
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError) as error:
            raise _problem(
                f"'{shortened(node.value)}' is no {kind}. Remove the !!{kind} before it", node.start_mark
            ) from error


def _parse_yaml(text: str, budget: _Budget, depth: int = 0) -> Any:
    """However it fails, the error is a MarkedYAMLError with a `problem_mark`."""
    try:
        loader = _Loader(text, budget, depth)
    except yaml.reader.ReaderError as error:
        mark = yaml.Mark("", error.position, text.count("\n", 0, error.position), 0, None, 0)
        problem = f"the character U+{error.character:04X} is not text. Remove it"
        raise _problem(problem, mark) from error
    try:
        return loader.get_single_data()
    except (ValueError, OverflowError) as error:  # the scanner's, for an escape such as \UFFFFFFFF
        problem = "a code here is out of range. Put text with backslashes in single quotes"
        raise _problem(problem, loader.get_mark()) from error


def _explain(error: yaml.MarkedYAMLError) -> str:
    problem = str(error.problem)
    if "'\\t'" in problem:
        return "there is a tab. Use spaces, not tabs."
    if "escape" in problem:
        return f"{problem}. Put text with backslashes, such as a Windows path, in single quotes."
    return f"{error.context}, {problem}." if error.context else f"{problem}."


def read_config(path: Path, find_parent: Callable[[str, Path], Path], _children: tuple[Path, ...] = ()) -> Tree:
    """The file's settings, laid over those of the config that it `extends`.

    `find_parent(name, folder)` turns the value of `extends`, in a file in `folder`, into a path.
    """
    if path.resolve() in _children:
        raise TimbrelError(f"{path} extends itself, directly or through other configs. Remove one `extends`.")
    if len(_children) == MAX_CHAIN:
        raise TimbrelError(f"{_children[0]} is built of more than {MAX_CHAIN} configs, by `extends`. Merge some.")
    tree = _read_yaml(path)
    parent = tree.pop("extends", None)
    if parent is None:
        return tree
    if not isinstance(parent, str):
        raise TimbrelError(f"{path}: `extends` takes one config's name or path, such as `extends: vits`.")
    try:
        found = find_parent(parent, path.parent)
    except (OSError, RuntimeError, ValueError) as error:  # a name too long for the system, or an unknown ~user
        raise TimbrelError(f"{path}: cannot look for '{shortened(parent)}'. Check the path in `extends`.") from error
    return merge(read_config(found, find_parent, (*_children, path.resolve())), tree)


def _read_yaml(path: Path) -> Tree:
    if path.is_file() and path.stat().st_size > MAX_SIZE:
        raise TimbrelError(f"{path} is larger than the {MAX_SIZE:,} bytes that a config may be. Is it the right file?")
    try:
        tree = _parse_yaml(read_text(path), _Budget())
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise TimbrelError(f"{path}{line}: {_explain(error)}") from error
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
        _Budget().spend_on_value(dict(overrides), 0)
        return [json.dumps(dict(overrides), ensure_ascii=False, default=os.fspath)] if overrides else []
    except _TooLarge as error:
        raise TimbrelError(f"In the overrides, {_explain(error)}") from error
    except (TypeError, ValueError) as error:
        raise TimbrelError(f"Overrides can hold only numbers, text, paths, lists and dictionaries: {error}.") from error


def parse_overrides(overrides: Iterable[str], example: str = "optimizer.lr=1e-4") -> Tree:
    """The tree that `key.path=value` words with YAML values, and JSON objects, spell. A later word wins."""
    tree: Tree = {}
    budget, size = _Budget(), 0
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
        except _TooLarge as error:
            raise TimbrelError(f"With the override '{shortened(override)}', {_explain(error)}") from error
        except yaml.MarkedYAMLError as error:
            raise TimbrelError(
                f"The value in '{shortened(override)}' is not valid YAML: {_explain(error)} "
                "Check its brackets and quotes."
            ) from error
    return tree


def _changes(override: str, example: str, budget: _Budget) -> Iterable[tuple[list[str], Any]]:
    """The keys that lead to each value that `override` sets, and that value."""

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
    yield keys, _parse_yaml(text, budget, len(keys))


def _json_override(override: str) -> Tree:
    def without_repeats(pairs: list[tuple[str, Any]]) -> Tree:
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise ValueError(f"'{key}' is set twice")
        return dict(pairs)

    try:
        return json.loads(override, object_pairs_hook=without_repeats)
    except RecursionError as error:
        raise _TooLarge(problem=_TOO_DEEP) from error
    except ValueError as error:
        raise TimbrelError(
            f"The override {shortened(override)} is not valid JSON: {error}. "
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
