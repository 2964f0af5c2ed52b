"""Choosing a model's tensors by patterns of their names, as `skip_weights` and `freeze` do."""

from collections import Counter
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from util.errors import TimbrelError, name_choices

_MOST_NAMES = 12


def matching(patterns: Iterable[str], names: Collection[str], setting: str) -> set[str]:
    """A pattern names a tensor, or a module with all that is in it. `*` stands for anything, dots too."""
    found: set[str] = set()
    for pattern in patterns:
        if not (hits := {name for name in names if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")}):
            depth = max(pattern.count(".") + 1, 2)
            modules = {".".join(name.split(".")[:depth]) for name in names}
            raise TimbrelError(
                f"Bad setting {setting}: no weight matches '{pattern}'. {name_choices(pattern, modules)}"
            )
        found |= hits
    return found


def summarised(chosen: Collection[str], names: Collection[str]) -> str:
    """The `chosen` of `names`, with a module standing for its tensors wherever all of them are chosen."""
    sizes, hits = (Counter(module for name in some for module in _modules_of(name)) for some in (names, chosen))
    whole = sorted({next(module for module in _modules_of(name) if hits[module] == sizes[module]) for name in chosen})
    more = f" and {len(whole) - _MOST_NAMES} more" if len(whole) > _MOST_NAMES else ""
    return ", ".join(whole[:_MOST_NAMES]) + more


def _modules_of(name: str) -> list[str]:
    """From the outermost to the tensor itself."""
    parts = name.split(".")
    return [".".join(parts[:depth]) for depth in range(1, len(parts) + 1)]
