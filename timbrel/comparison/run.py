"""Running a comparison: training each config, and then evaluating all entries together."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from dataset.corpora import folders_of
from model.settings import SAMPLING
from timbrel.comparison.entries import Budget, Entry, gather_entries, seeded
from timbrel.comparison.shared_data import SharedData
from timbrel.comparison.sweep import Sweep
from timbrel.evaluation.candidate import Candidate, Changes
from timbrel.evaluation.folder import as_file_name
from timbrel.evaluation.models import EvaluationModels
from timbrel.evaluation.run import Request, check_complete, evaluate
from timbrel.training.checkpoints.manager import CheckpointManager
from timbrel.training.checkpoints.resume import ResumePoint
from timbrel.training.config.loading import Config
from timbrel.training.config.settings import RunSettings
from timbrel.training.run import launch_run
from timbrel.training.setup.plan import limits_of
from timbrel.training.setup.run_folder import RunFolder
from util.config.tree import parse_overrides
from util.errors import TimbrelError
from util.files import write_bytes
from util.log import log
from util.process.isolation import in_own_process

# A run may continue with other values of these: the budget may grow, the data and its split are checked by their
# digest, and the rest change no weight.
_MAY_CHANGE = {"max_minutes", "max_steps", "data", "split", "sources", "dump_dir", "num_workers", "keep_checkpoints"}
_MAY_CHANGE |= {"valid_freq", "save_freq", "show_freq", "valid_items", "valid_previews", "judges"}
_MAY_CHANGE |= {"verbosity", "histogram_freq", "valid_train_items", "max_skipped_steps"}


def compare(places: Sequence[str], budget: Budget, overrides: Sequence[str], request: Request, sweep: Sweep) -> None:
    """Train and rank the entries. If one fails, the report on the others is written before the error is raised."""
    selection, folder = request.selection, request.folder
    entries = gather_entries(places, budget, overrides, selection.data, selection.sources, sweep, folder.runs)
    configs = [entry.config.settings for entry in entries if entry.config]
    runs = [entry.run for entry in entries if entry.run]
    own_data = [*(folders_of(settings.data) for settings in configs), *(run.corpora for run in runs)]
    request.check_folders((root for roots in own_data for root in roots), (entry.name for entry in entries))
    if configs and (exported := [run.name for run in runs if run.is_exported]):
        raise TimbrelError(
            f"{exported[0]} is exported, and lacks the split to train configs on. Give its run's folder."
        )
    voices: list[Candidate] = []
    failures, shared = {entry.name: entry.failure for entry in entries if entry.failure}, None
    with folder.claimed():
        if configs:  # check what evaluation needs now, so that a mistake does not show only after training
            flags = {key: place for key in ("data", "sources") if (place := getattr(selection, key))}
            selection.check_fits([*configs, *(run.settings for run in runs)])
            shared = SharedData.choose(configs, runs, {**parse_overrides(overrides), **flags}, selection, folder)
            model_settings = request.evaluation_models(configs[0].judges.model_dump())
            for role, reason in EvaluationModels.load(model_settings, request.device).missing.items():
                log.warning(f"The report will have no {role} evaluation model. {reason}")
            if isinstance(shared.settings["data"], str):  # several corpora are found through the voices' own settings
                selection = replace(selection, data=shared.settings["data"])
            request = replace(request, selection=selection, judges=model_settings.model_dump())
        for number, entry in enumerate(entries, 1):
            if entry.failure is None:
                log.info(f"Entry {number} of {len(entries)}: {entry.name}")
                try:
                    voice = entry.run or _trained(entry, shared, RunFolder(folder.runs / entry.name))
                    voices += _variants(voice, entry, sweep)
                except TimbrelError as error:
                    log.warning(f"Leaving out {entry.name}. {error}")
                    failures[entry.name] = str(error)
        if not voices:
            raise TimbrelError("No entry is left to evaluate, for the reasons above.")
        summary = evaluate(voices, request, failures)
    check_complete(summary, [*(entry.name for entry in entries), *(voice.name for voice in voices), *request.external])


def _variants(voice: Candidate, entry: Entry, sweep: Sweep) -> list[Candidate]:
    """Return a copy of the voice for each of the sweep's conversion settings."""
    variants: list[Candidate] = []
    for point in sweep.conversion:
        row = as_file_name(f"{entry.row} {point.label}")
        if row.casefold() in (one.row.casefold() for one in variants):
            raise TimbrelError(f"Two of its rows would both be named {row}. Give --vary shorter or plainer values.")
        name, changes = seeded(row, entry.replicate), point.changes(voice.changes.sampling)
        changed = Candidate.load(name, voice.path, changes) if point.values else voice
        variants.append(replace(changed, name=name, row=row, replicate=entry.replicate, config=voice.config))
    return variants


def _trained(entry: Entry, shared: SharedData | None, folder: RunFolder) -> Candidate:
    """Train a config to the end of its budget, and return its voice with this command's paths and sampling."""
    assert entry.config is not None and shared is not None
    own = entry.config.settings
    if differing := [key for key, value in shared.settings.items() if getattr(own, key) != value]:
        log.info(f"{entry.name} takes the {' and '.join(differing)} that all entries share.")
    settings = own.model_copy(update=shared.settings)
    train_entry(replace(entry.config, settings=settings), folder, shared.digest)
    voice = Candidate.load(entry.name, folder.path, Changes(settings.decoder_params.get(SAMPLING, {})))
    return replace(voice, config={**voice.config, **settings.model_dump(include={"data", "sources", "dump_dir"})})


def train_entry(config: Config, folder: RunFolder, data_digest: str) -> None:
    """Start or continue a run, in a process of its own so that a crash cannot end the other entries."""
    settings, digest_file = config.settings, folder.path / "data_digest"
    with folder.claimed():
        checkpoints = CheckpointManager(folder.checkpoints, folder.run_id())
        if (latest := checkpoints.latest()) is None:
            write_bytes(digest_file, data_digest.encode())
        else:
            start = ResumePoint.read(latest, resumes=True)
            obstacles = list(_obstacles(start, settings))
            if not digest_file.is_file() or digest_file.read_text(encoding="utf-8") != data_digest:
                obstacles.append("was begun on other recordings, or with another split")
            if obstacles:
                raise TimbrelError(
                    f"{folder.path} {', and '.join(obstacles)}. "
                    "Remove that folder to train it afresh, or choose another -o."
                )
            limit = limits_of(settings, is_compared=True).reached(start.progress)
            if limit and folder.validation_at(start.progress.steps):
                for notice in config.notices:
                    log.warning(notice)
                log.info(f"{folder.path} has already reached {limit}.")
                return
    in_own_process(partial(launch_run, config, folder, None, is_compared=True))


def _obstacles(start: ResumePoint, settings: RunSettings) -> Iterator[str]:
    """Yield each reason why the run cannot continue with these settings."""
    changes = start.changes(
        start.with_same_speakers(start.with_same_encoder(settings)), RunSettings.model_fields.keys() - _MAY_CHANGE
    )
    if changes := sorted(change for change in changes if not change.startswith(f"decoder_params.{SAMPLING}.")):
        yield f"was begun with other settings ({'; '.join(changes)})"
    minutes, steps, progress = settings.max_minutes, settings.max_steps, start.progress
    # A run's last step ends a little after its own minutes.
    if (steps and progress.steps > steps) or (
        minutes and minutes != start.config["max_minutes"] and progress.seconds > 60 * minutes
    ):
        yield f"has gone past this budget, with {progress.steps} steps in {progress.seconds / 60:.1f} minutes"
