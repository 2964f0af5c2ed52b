"""Parsing YAML as people type it, within limits."""

import re
from typing import Any

import yaml

# Of one file, or of all overrides together, with every alias written out. docs/configuration.md states them.
MAX_SIZE = 250_000
MAX_VALUES = 20_000
MAX_DEPTH = 32
_MAX_DIGITS = 100
TOO_DEEP = f"settings are nested more than {MAX_DEPTH} deep. Flatten them"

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
    """Cut the user's input to a length that a message can quote."""
    return text if len(text) <= 200 else f"{text[:200]}..."


class TooLargeError(yaml.MarkedYAMLError):
    pass


class Budget:
    """Counts what is read, so that a few lines cannot unfold into gigabytes."""

    def __init__(self) -> None:
        self._values = self._characters = 0

    def spend(self, depth: int, text: str = "") -> None:
        self._values += 1
        self._characters += len(text)
        if depth > MAX_DEPTH:
            raise TooLargeError(problem=TOO_DEEP)
        if self._values > MAX_VALUES or self._characters > MAX_SIZE:
            raise TooLargeError(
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
    """A YAML loader that gives only JSON's types, and applies the limits before it builds any value."""

    def __init__(self, text: str, budget: Budget, depth: int) -> None:
        super().__init__(text)
        self._budget, self._depth = budget, depth

    def peek(self, index: int = 0) -> str:
        """Scan a pasted no-break space as a space. Values are cut from the text itself, so a path keeps it."""
        character = super().peek(index)
        return " " if character in _NO_BREAK_SPACES else character

    def resolve(self, kind: type[yaml.Node], value: Any, implicit: Any) -> str:
        if kind is yaml.ScalarNode and implicit[0]:
            return _TAG + next((name for name, form in _UNQUOTED.items() if re.fullmatch(form, value)), "str")
        return super().resolve(kind, value, implicit)

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event = self.peek_event()
        try:
            if isinstance(event, yaml.AliasEvent) and (named := self.anchors.get(str(event.anchor))):
                if named.end_mark is None:
                    raise _problem(
                        f"the alias *{event.anchor} stands inside what it names. Remove it", event.start_mark
                    )
                self._budget.spend_on_node(named, self._depth)
            else:
                self._budget.spend(self._depth, getattr(event, "value", ""))
        except TooLargeError as error:
            error.problem_mark = event.start_mark
            raise
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Read every key as text, and refuse a repeated one, where PyYAML would silently keep the last."""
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


def parse_yaml(text: str, budget: Budget, depth: int = 0) -> Any:
    """Parse one document. However that fails, the error is a MarkedYAMLError with a `problem_mark`."""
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


def explain(error: yaml.MarkedYAMLError) -> str:
    """Word a YAML error for the user, with the fix for the common ones."""
    problem = str(error.problem)
    if "'\\t'" in problem:
        return "there is a tab. Use spaces, not tabs."
    if "escape" in problem:
        return f"{problem}. Put text with backslashes, such as a Windows path, in single quotes."
    return f"{error.context}, {problem}." if error.context else f"{problem}."
