"""Reading a section of an EasyVC config, among whose keys overrides may have put Timbrel's own."""

from collections.abc import Collection, Iterable
from typing import Any, TypeVar

from util.config import Tree, shortened
from util.errors import TimbrelError, name_choices
from util.settings import Settings, parse_settings

S = TypeVar("S", bound=Settings)


def section_of(tree: Tree, key: str) -> Tree:
    section = tree.get(key) or {}
    if not isinstance(section, dict):
        raise TimbrelError(f"Bad setting {key}: this is a section of `key: value` settings, but it is {section!r}.")
    return section


def take(tree: Tree, paths: Iterable[str]) -> list[str]:
    """Remove the keys at these dotted paths. Returns those that were there."""
    taken = []
    for path in paths:
        *parents, key = path.split(".")
        section: Any = tree
        for parent in parents:
            section = section.get(parent) if isinstance(section, dict) else None
        if isinstance(section, dict) and key in section:
            del section[key]
            taken.append(path)
    return taken


def parse_with_rest(cls: type[S], given: Tree, timbrels: Collection[str], section: str = "") -> tuple[S, Tree]:
    """EasyVC's keys, checked, and those that only Timbrel has. A key of neither is refused."""
    rest = {key: value for key, value in given.items() if key in timbrels and key not in cls.model_fields}
    for key in given.keys() - rest.keys() - cls.model_fields.keys():
        choices = name_choices(shortened(str(key)), {*cls.model_fields, *timbrels}, most=80)
        raise TimbrelError(
            f"Bad setting {section}{'.' if section else ''}{shortened(str(key))}: unknown key. {choices}"
        )
    return parse_settings(cls, {key: value for key, value in given.items() if key not in rest}, section), rest


def renamed(section: Tree, **names: str) -> Tree:
    """With each old name changed to its new one, unless an override has set that already."""
    kept = {key: value for key, value in section.items() if key not in names}
    return {**{new: section[old] for old, new in names.items() if old in section}, **kept}
