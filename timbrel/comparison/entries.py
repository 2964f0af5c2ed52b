"""What takes part in a comparison: configs, brought onto equal terms, and finished runs."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from model.checkpoint import Checkpoint, find_checkpoint
from timbrel.evaluation.folder import name_of_run, unique_name
from timbrel.training.config import Config, load_config
from timbrel.training.settings import RunSettings
from util.config import parse_overrides
from util.errors import TimbrelError
from util.log import log
from util.settings import parse_settings

_VALIDATIONS = 5  # points on each learning curve
_MOST_MINUTES_BETWEEN_SAVES = 10
_SHARED = ("data", "sources", "split")


@dataclass(frozen=True)
class Budget:
    """One of the two is given, unless there is nothing to train."""

    minutes: float | None
    steps: int | None

    def overrides(self) -> list[str]:
        """The limit, and validations at the same points of every run."""
        if self.minutes is not None:
            every = max(self.minutes / _VALIDATIONS, 1e-4)
            saves = min(every, _MOST_MINUTES_BETWEEN_SAVES)
            return [*self.limits(), f"valid_freq={every:.4f} minutes", f"save_freq={saves:.4f} minutes"]
        return [*self.limits(), f"valid_freq={max(1, (self.steps or 0) // _VALIDATIONS)} steps"]

    def limits(self) -> list[str]:
        return ["epochs=null", f"max_minutes={self.minutes or 'null'}", f"max_steps={self.steps or 'null'}"]


@dataclass(frozen=True)
class Entry:
    """A config to train, a finished run, or the reason why it is neither."""

    name: str
    config: Config | None = None
    run: Path | None = None
    failure: str | None = None


def gather_entries(
    places: Sequence[str], budget: Budget, overrides: Sequence[str], data: str | None, sources: str | None
) -> list[Entry]:
    for override in overrides:
        if re.match(r"(epochs|max_steps|max_minutes) *=", override):
            raise TimbrelError(f"Leave out {override}: --minutes or --steps gives every config its budget.")
    parse_overrides(overrides)
    if budget.minutes is None and budget.steps is None and not all(map(_is_run, places)):
        raise TimbrelError("Give the configs a budget each, such as --minutes 5 or --steps 2000.")
    entries: list[Entry] = []
    for place in dict.fromkeys(places):
        name = _name(place, [entry.name for entry in entries])
        try:
            if _is_run(place):
                path = Path(place).expanduser()
                Checkpoint.load(find_checkpoint(path), lazily=True)
                entries.append(Entry(name, run=path))
            else:
                entries.append(Entry(name, config=load_config(place, [*budget.overrides(), *overrides], data, sources)))
        except TimbrelError as error:
            log.warning(f"Leaving out {name}. {error}")
            entries.append(Entry(name, failure=str(error)))
    given = {re.split(r"[.=]", override)[0].strip() for override in overrides}
    return _on_equal_terms(entries, given | {key for key, path in (("data", data), ("sources", sources)) if path})


def _on_equal_terms(entries: list[Entry], given: Collection[str]) -> list[Entry]:
    """Every config gets the same recordings, split and validation items.

    A finished run cannot change, so the first of those sets the terms; else the first config does.
    What the command line has `given` stands.
    """
    configs = [entry.config.settings for entry in entries if entry.config]
    if not configs:
        return entries
    terms = {key: getattr(configs[0], key) for key in _SHARED}
    if run := next((entry.run for entry in entries if entry.run), None):
        saved = parse_settings(RunSettings, Checkpoint.load(find_checkpoint(run), lazily=True).config)
        terms.update({key: getattr(saved, key) for key in _SHARED if key not in given})
    items = min(settings.valid_items for settings in configs)
    equalled = []
    for entry in entries:
        if entry.config is not None:
            settings = entry.config.settings
            if differing := [key for key in _SHARED if getattr(settings, key) != terms[key]]:
                log.info(f"{entry.name} takes its {' and '.join(differing)} from {run or 'the first config'}.")
            settings = settings.model_copy(update={**terms, "valid_items": items})
            entry = replace(entry, config=replace(entry.config, settings=settings))
        equalled.append(entry)
    return equalled


def _is_run(place: str) -> bool:
    """A bare word is a shipped config's name, even beside a folder of that name, unless the folder is a run."""
    path = Path(place).expanduser()
    if path.is_dir():
        return len(path.parts) != 1 or any(path.glob("ckpt/*.pth")) or any(path.glob("*.pth"))
    return path.suffix == ".pth"


def _name(place: str, taken: Collection[str]) -> str:
    path = Path(place).expanduser()
    if _is_run(place):
        return unique_name(name_of_run(path), taken)
    return unique_name(f"paper-{path.stem}" if path.parent.name == "paper" else path.stem, taken)
