"""The entries of a comparison, which are configs with a budget or finished runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

from model.files.tensors import SUFFIX
from timbrel.comparison.sweep import LIMITS, Point, Sweep
from timbrel.evaluation.candidate import Candidate, Changes
from timbrel.evaluation.folder import name_of_run, unique_name
from timbrel.training.config.loading import RESUME_FLAG, Config, load_config
from timbrel.training.setup.resuming import config_for_run
from timbrel.training.setup.run_folder import RunFolder
from util.config.tree import leaves, override_words, parse_overrides
from util.errors import TimbrelError
from util.files import user_path
from util.log import log

_VALIDATIONS = 5  # points on each learning curve
_MOST_MINUTES_BETWEEN_SAVES = 10
_FLAGS_WITH_VALUES = ("-c", "--data", "--sources", RESUME_FLAG)  # among the arguments that a run records


@dataclass(frozen=True)
class Budget:
    """How long each config trains. One of the two is given, unless there is nothing to train."""

    minutes: float | None
    steps: int | None

    def overrides(self) -> list[str]:
        """Return the overrides that replace a config's limits, and validate every run at the same points."""
        given = {"max_minutes": self.minutes, "max_steps": self.steps}
        limits = [f"{key}={given.get(key) or 'null'}" for key in LIMITS]
        if self.minutes is None:
            return [*limits, f"valid_freq={max(1, (self.steps or 0) // _VALIDATIONS)} steps"]
        every = max(self.minutes / _VALIDATIONS, 1e-4)
        saves = min(every, _MOST_MINUTES_BETWEEN_SAVES)
        return [*limits, f"valid_freq={every:.4f} minutes", f"save_freq={saves:.4f} minutes"]


@dataclass(frozen=True)
class Entry:
    """A config to train, a finished run, or the reason why it is neither."""

    name: str
    row: str  # the name of its row, which all seeds of a config share
    replicate: int = 0  # the index of its seed
    config: Config | None = None
    run: Candidate | None = None
    failure: str | None = None


def gather_entries(
    places: Sequence[str],
    budget: Budget,
    overrides: Sequence[str],
    data: str | None,
    sources: str | None,
    sweep: Sweep | None = None,
    runs: Path | None = None,
) -> list[Entry]:
    """Load the configs and runs in `places`, with an entry for each of the sweep's training settings and seeds.

    Every first seed comes before any second, so that a machine's drift favours no row. The configs train in `runs`.
    """
    sweep = sweep or Sweep()
    _check_arguments(places, budget, overrides, sweep)

    def configured(place: str, point: Point, row: str) -> list[Entry]:
        words = [*budget.overrides(), *overrides, *point.overrides]
        load = partial(_load, place, data, sources, RunFolder(runs / row) if runs else None)
        settings = load(words).settings
        if not settings.trainer_class.converts:
            raise TimbrelError("It is a vocoder or a recogniser. Train it apart, and compare voices that use it.")
        for variant in sweep.conversion:  # check these now, and not after the training
            if load([*words, *variant.overrides]).settings.spectrum != settings.spectrum:
                vocoder = variant.values["vocoder"]
                raise TimbrelError(
                    f"{vocoder} reads another mel spectrogram. Train for it, by adding vocoder={vocoder}."
                )
        seeds = [[], *([f"seed={settings.seed + later}"] for later in range(1, sweep.seeds))]
        return [Entry(seeded(row, index), row, index, load([*words, *seed])) for index, seed in enumerate(seeds)]

    entries: list[Entry] = []
    for place in dict.fromkeys(places):
        for point in [Point("", {})] if _is_run(place) else sweep.training:
            row = unique_name(_name(place), [entry.name for entry in entries], detail=point.label)
            try:
                if _is_run(place):
                    entries.append(Entry(row, row, run=Candidate.load(row, user_path(place), Changes())))
                else:
                    entries += configured(place, point, row)
            except TimbrelError as error:
                log.warning(f"Leaving out {row}. {error}")
                entries.append(Entry(row, row, failure=str(error)))
    return sorted(entries, key=lambda entry: entry.replicate)


def _load(place: str, data: str | None, sources: str | None, first: RunFolder | None, words: Sequence[str]) -> Config:
    """Load a config with any stored settings of its row's `first` seed, so that an upgrade changes no seed's."""
    written = load_config(place, words, data, sources)
    if first is None or not _repeats_overrides(first, words):
        return written
    # The comparison chose these for all entries, and chooses them again from what the configs say.
    chosen = written.settings.model_dump(mode="json", include={"split", "single_speaker", "valid_items"})
    kept = config_for_run(first, place, [*words, *override_words(chosen)], data, sources)
    return replace(written, settings=kept.settings, notices=kept.notices)


def _repeats_overrides(folder: RunFolder, words: Sequence[str]) -> bool:
    """Tell whether `words` set every key that earlier commands have overridden in this run.

    If not, its stored settings would give the row a value that neither its name nor the command shows.
    """
    try:
        commands = [start["arguments"] for start in folder.starts()]
    except (OSError, ValueError):  # the run has not begun
        return False
    earlier = {
        key
        for arguments in commands
        for before, word in pairwise(arguments)
        if before not in _FLAGS_WITH_VALUES and not word.startswith("-")
        for key in leaves(parse_overrides([word]))
    }
    return earlier <= leaves(parse_overrides(words)).keys()


def seeded(row: str, replicate: int) -> str:
    """Name one seed of a row. The first has the row's own name, so that a larger --seeds continues a comparison."""
    return f"{row} (seed {replicate + 1})" if replicate else row


def _check_arguments(places: Sequence[str], budget: Budget, overrides: Sequence[str], sweep: Sweep) -> None:
    for override in overrides:
        if parse_overrides([override]).keys() & set(LIMITS):
            raise TimbrelError(f"Leave out {override}: --minutes or --steps gives every config its budget.")
    if both := sorted(leaves(parse_overrides(overrides)).keys() & sweep.axes.keys()):
        raise TimbrelError(f"{both[0]} is both set and varied. Leave one out.")
    if all(map(_is_run, places)):
        unused = [*overrides, *(f"--vary {key}" for key in sweep.training[0].values)]
        unused += ["--seeds"] * (sweep.seeds > 1) + ["the budget"] * bool(budget.minutes or budget.steps)
        if unused:
            raise TimbrelError(f"Leave out {unused[0]}: it is for configs, and finished runs are scored as they are.")
    elif budget.minutes is None and budget.steps is None:
        raise TimbrelError("Give the configs a budget each, such as --minutes 5 or --steps 2000.")


def _is_run(place: str) -> bool:
    """Tell a run or voice from a config. A bare word names a shipped config, unless it is a run's folder."""
    path = user_path(place)
    if path.is_dir():
        return len(path.parts) != 1 or any(path.glob("ckpt/*.pth")) or any(path.glob("*.pth"))
    return path.suffix in (".pth", SUFFIX)


def _name(place: str) -> str:
    path = user_path(place)
    if _is_run(place):
        return name_of_run(path)
    return f"paper-{path.stem}" if path.parent.name == "paper" else path.stem
