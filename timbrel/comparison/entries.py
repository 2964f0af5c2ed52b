"""What takes part in a comparison: configs with their budget, and finished runs."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from model.files.tensors import SUFFIX
from timbrel.evaluation.candidate import Candidate, Changes
from timbrel.evaluation.folder import name_of_run, unique_name
from timbrel.training.config.loading import Config, load_config
from util.config.tree import parse_overrides
from util.errors import TimbrelError
from util.files import user_path
from util.log import log

_LIMITS = ("epochs", "max_minutes", "max_steps", "early_stopping")
_VALIDATIONS = 5  # points on each learning curve
_MOST_MINUTES_BETWEEN_SAVES = 10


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
        given = {"max_minutes": self.minutes, "max_steps": self.steps}
        return [f"{key}={given.get(key) or 'null'}" for key in _LIMITS]


@dataclass(frozen=True)
class Entry:
    """A config to train, a finished run, or the reason why it is neither."""

    name: str
    config: Config | None = None
    run: Candidate | None = None
    failure: str | None = None


def gather_entries(
    places: Sequence[str], budget: Budget, overrides: Sequence[str], data: str | None, sources: str | None
) -> list[Entry]:
    for override in overrides:
        if parse_overrides([override]).keys() & _LIMITS:
            raise TimbrelError(f"Leave out {override}: --minutes or --steps gives every config its budget.")
    if all(map(_is_run, places)):
        if overrides or budget.minutes or budget.steps:
            unused = overrides[0] if overrides else "the budget"
            raise TimbrelError(f"Leave out {unused}: it is for configs, and finished runs are scored as they are.")
    elif budget.minutes is None and budget.steps is None:
        raise TimbrelError("Give the configs a budget each, such as --minutes 5 or --steps 2000.")
    entries: list[Entry] = []
    for place in dict.fromkeys(places):
        name = _name(place, [entry.name for entry in entries])
        try:
            if _is_run(place):
                entries.append(Entry(name, run=Candidate.load(name, user_path(place), Changes())))
            else:
                config = load_config(place, [*budget.overrides(), *overrides], data, sources)
                if not config.settings.trainer_class.converts:
                    raise TimbrelError(
                        "It is a vocoder or a recogniser. Train it apart, and compare voices that use it."
                    )
                entries.append(Entry(name, config=config))
        except TimbrelError as error:
            log.warning(f"Leaving out {name}. {error}")
            entries.append(Entry(name, failure=str(error)))
    return entries


def _is_run(place: str) -> bool:
    """A bare word is a shipped config's name, even beside a folder of that name, unless the folder is a run."""
    path = user_path(place)
    if path.is_dir():
        return len(path.parts) != 1 or any(path.glob("ckpt/*.pth")) or any(path.glob("*.pth"))
    return path.suffix in (".pth", SUFFIX)


def _name(place: str, taken: Collection[str]) -> str:
    path = user_path(place)
    if _is_run(place):
        return unique_name(name_of_run(path), taken)
    return unique_name(f"paper-{path.stem}" if path.parent.name == "paper" else path.stem, taken)
