"""Putting a checkpoint's weights into a model, and freezing parts of it, with a report of both."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase

from torch import Tensor, nn

from model.speaker.table import SpeakerTable
from timbrel.training.checkpoints.resume import ResumePoint
from timbrel.training.config.settings import RunSettings
from util.errors import TimbrelError, name_choices, name_few
from util.log import log

_MOST_NAMES = 12


def load_weights(trainer: nn.Module, saved: Mapping[str, Tensor], start: ResumePoint, settings: RunSettings) -> None:
    """Load every weight that `skip_weights` does not name, or raise an error. Speakers are matched by name."""
    wanted = trainer.state_dict()
    names = wanted.keys() | saved.keys()
    skipped = set() if start.resumes else matching(settings.skip_weights, names, "skip_weights")
    weights = {name: tensor for name, tensor in saved.items() if name not in skipped}
    resized = []
    for name, table in _speaker_tables(trainer).items():
        if name in weights and weights[name].size(1) == table.vectors.size(1):
            weights[name] = table.adopt(weights[name], start.statistics.speakers)
            if table.speakers != start.statistics.speakers:
                resized.append(f"Resized {name}: {_speaker_changes(start.statistics.speakers, table.speakers)}.")

    fitting = {name for name in wanted.keys() & weights.keys() if wanted[name].shape == weights[name].shape}
    if misfits := names - skipped - fitting:
        advice = f"To fine-tune without the weights that differ, add to skip_weights: {summarised(misfits, names)}"
        raise start.misfit(start.model_changes(settings), "" if start.resumes else advice)
    if not weights:
        raise TimbrelError(f"skip_weights leaves nothing of {start.path} to load. Narrow it, or leave out -p.")
    trainer.load_state_dict({**wanted, **weights})
    if not start.resumes:
        log.info(
            f"Loaded weights only from {start.path}: {len(weights)} of the model's {len(wanted)} tensors. "
            "Optimisers and counters start afresh."
        )
        for line in [*([f"Skipped {len(skipped)}: {summarised(skipped, names)}."] if skipped else []), *resized]:
            log.info(line)


def freeze(trainer: nn.Module, patterns: Sequence[str]) -> set[str]:
    """Stop the gradients of what the patterns match. Returns the matching names, those of buffers too."""
    tensors = trainer.state_dict(keep_vars=True)
    if not (frozen := matching(patterns, tensors, "freeze")):
        return frozen
    for name in frozen:
        tensors[name].requires_grad_(False)
    parameters = list(trainer.parameters())
    if not (learning := sum(parameter.numel() for parameter in parameters if parameter.requires_grad)):
        raise TimbrelError("Bad setting freeze: it leaves nothing to train. Narrow its patterns.")
    share = learning / sum(parameter.numel() for parameter in parameters)
    log.info(f"Froze {len(frozen)} tensors, so {share:.1%} of the parameters learn: {summarised(frozen, tensors)}.")
    return frozen


def warn_of_frozen_newcomers(trainer: nn.Module, known: Collection[str]) -> None:
    for name, table in _speaker_tables(trainer).items():
        if not table.vectors.requires_grad and (new := set(table.speakers).difference(known)):
            log.warning(f"freeze includes {name}, so the embeddings of {name_few(new)} will stay random.")


def _speaker_tables(trainer: nn.Module) -> dict[str, SpeakerTable]:
    """Return the speaker tables, by the names of their weights."""
    return {f"{name}.vectors": module for name, module in trainer.named_modules() if isinstance(module, SpeakerTable)}


def _speaker_changes(old: Collection[str], new: Collection[str]) -> str:
    added, dropped = set(new).difference(old), set(old).difference(new)
    return f"{len(old)} -> {len(new)} speakers (added: {name_few(added)}; dropped: {name_few(dropped)})"


def matching(patterns: Iterable[str], names: Collection[str], setting: str) -> set[str]:
    """Return the names that match. A pattern names a tensor or a whole module, and `*` also matches dots."""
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
    """List the `chosen` of `names`, with a module standing for its tensors wherever all of them are chosen."""
    sizes, hits = (Counter(module for name in some for module in _modules_of(name)) for some in (names, chosen))
    whole = sorted({next(module for module in _modules_of(name) if hits[module] == sizes[module]) for name in chosen})
    more = f" and {len(whole) - _MOST_NAMES} more" if len(whole) > _MOST_NAMES else ""
    return ", ".join(whole[:_MOST_NAMES]) + more


def _modules_of(name: str) -> list[str]:
    """Return the prefixes of a tensor's name, from the outermost module to the tensor itself."""
    parts = name.split(".")
    return [".".join(parts[:depth]) for depth in range(1, len(parts) + 1)]
