"""A grid of settings and seeds, and the names of its points."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from model.settings import SAMPLING
from timbrel.evaluation.candidate import Changes
from util.config.tree import merge, override_words, parse_overrides
from util.errors import TimbrelError

MOST_POINTS = 256
LIMITS = ("epochs", "max_minutes", "max_steps", "early_stopping")  # the settings that a budget replaces
_SAMPLING = f"decoder_params.{SAMPLING}."
_EXAMPLE = "--vary optimizer.lr=1e-3,3e-3, or for lists: --vary 'prosody_inputs=[pitch,energy],[]'"
_SHARED = dict.fromkeys(("data", "sources", "single_speaker", "split", "valid_items"), "all rows get the same data")
_SHARED |= dict.fromkeys(LIMITS, "all rows get the same budget")
_SHARED |= {"judges": "all rows get the same evaluation models", "seed": "--seeds does that, and pools the runs"}


@dataclass(frozen=True)
class Point:
    label: str  # the varied settings, such as "lr=0.001 width=64"
    values: Mapping[str, Any]  # by key path

    @property
    def overrides(self) -> list[str]:
        return override_words(self.values)

    def changes(self, sampling: Mapping[str, Any]) -> Changes:
        """Return this point's conversion settings, laid over a voice's own `sampling`."""
        own = parse_overrides(self.overrides).get("decoder_params", {}).get(SAMPLING, {})
        return Changes(merge(sampling, own), self.values.get("vocoder"), self.values.get("retrieval"))


@dataclass(frozen=True)
class Sweep:
    axes: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # the values, by key path
    seeds: int = 1

    @classmethod
    def parse(cls, words: Sequence[str], seeds: int) -> "Sweep":
        axes: dict[str, list[Any]] = {}
        for word in words:
            key, _, text = (part.strip() for part in word.partition("="))
            key = f"decoder_params.{key}" if key.startswith(f"{SAMPLING}.") else key
            if reason := _SHARED.get(key.partition(".")[0]):
                raise TimbrelError(f"{key} cannot vary: {reason}.")
            if clashing := [other for other in axes if _overlap(key, other)]:
                raise TimbrelError(f"{clashing[0]} is varied twice. Give all its values to one --vary.")
            axes[key] = _values(word, key, text)
        if (size := seeds * math.prod(map(len, axes.values()))) > MOST_POINTS:
            raise TimbrelError(
                f"This grid has {size} points, and a sweep takes up to {MOST_POINTS}. Vary less at once."
            )
        return cls(axes, seeds)

    @property
    def training(self) -> list[Point]:
        """The combinations of the varied settings that need a training run each."""
        return self._points([key for key in self.axes if not _is_of_conversion(key)])

    @property
    def conversion(self) -> list[Point]:
        """The combinations of the varied settings that apply to a trained voice."""
        return self._points([key for key in self.axes if _is_of_conversion(key)])

    def _points(self, keys: Sequence[str]) -> list[Point]:
        grid = [dict(zip(keys, chosen, strict=True)) for chosen in product(*(self.axes[key] for key in keys))]
        return [Point(" ".join(f"{self._short(key)}={_shown(one[key])}" for key in one), one) for one in grid]

    def _short(self, key: str) -> str:
        """Drop a key's obvious sections for a row's name, unless another key would then have the same name."""
        short = key.removeprefix("decoder_params.").removeprefix(f"{SAMPLING}.").removeprefix("optimizer.")
        return key if any(other != key and f".{other}".endswith(f".{short}") for other in self.axes) else short


def _values(word: str, key: str, text: str) -> list[Any]:
    if not key or not text:
        raise TimbrelError(f"Cannot read --vary {word}. Write a key and its values: {_EXAMPLE}")
    try:
        values = parse_overrides([f"values=[{text}]"])["values"]
    except TimbrelError as error:
        raise TimbrelError(f"Cannot read the values of --vary {word}. Put commas between them: {_EXAMPLE}") from error
    if len(values) < 2 or len(set(map(_shown, values))) < len(values):
        raise TimbrelError(f"--vary {word} needs two or more values that differ, with commas between them: {_EXAMPLE}")
    if key in ("vocoder", "retrieval"):
        kinds = str if key == "vocoder" else int | float
        if odd := [one for one in values if not isinstance(one, kinds)]:
            raise TimbrelError(f"{key} cannot be {_shown(odd[0])}. Give what `timbrel convert --{key}` takes.")
    return list(values)


def _shown(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", "="), default=str).replace('"', "")


def _is_of_conversion(key: str) -> bool:
    return key in ("retrieval", "vocoder") or key.startswith(_SAMPLING)


def _overlap(first: str, second: str) -> bool:
    return f"{first}.".startswith(f"{second}.") or f"{second}.".startswith(f"{first}.")
