"""Warnings about what could make a report's metrics misleading."""

from collections.abc import Iterator, Sequence

from model.files.checkpoints import BEST_NAME
from timbrel.evaluation.candidate import Candidate
from timbrel.evaluation.metrics.columns import COLUMNS, HEADLINE
from timbrel.evaluation.models import EvaluationModels
from timbrel.evaluation.testset.protocol import Protocol

FEW_SENTENCES = 20
_EQUAL_BUDGETS = 1.25  # a run may end a tenth early, on a whole epoch


def caveats(voices: Sequence[Candidate], protocol: Protocol, models: EvaluationModels) -> Iterator[str]:
    yield from protocol.warnings
    for role, reason in models.missing.items():
        titles = ", ".join(column.title for column in COLUMNS.values() if column.role == role)
        yield f"There is no {role} evaluation model, so these are missing: {titles}. {reason}"
    for voice in {voice.row: voice for voice in voices}.values():  # one of each row's seeds
        yield from _test_set_leaks(voice, protocol)
        yield from _biased_models(voice, models)
        if set(voice.statistics.speakers) != set(voices[0].statistics.speakers):
            yield f"{voice.name} has other speakers than {voices[0].name}, which decides who counts as seen."
    for group, pairs in protocol.groups.items():
        if (count := len({pair.sentence for pair in pairs})) < FEW_SENTENCES:
            speakers = "speakers" if group == "all" else f"{group} speakers"
            yield f"The {speakers} have only {count} sentence(s), so their intervals are too narrow to trust."
    if not voices:
        return
    steps, minutes = zip(*(voice.budget for voice in voices), strict=True)
    if len(set(steps)) > 1 and max(minutes) > _EQUAL_BUDGETS * min(minutes):
        yield (
            f"The budgets differ: the voices trained for {min(minutes):.2f} to {max(minutes):.2f} minutes, "
            f"and {min(steps)} to {max(steps)} steps."
        )


def _test_set_leaks(voice: Candidate, protocol: Protocol) -> Iterator[str]:
    splits = {
        pair.source: voice.split_record.splits_of(pair.source, protocol.hashes[pair.source]) for pair in protocol.pairs
    }
    trained = [source for source in splits if "train" in splits[source]]
    validated = [source for source in splits if splits[source] - {"test"} == {"valid"}]
    for sources, use in ((trained, "trained"), (validated, "validated")):
        if sources:
            yield (
                f"{voice.name} was {use} on {len(sources)} of the {len(splits)} test recordings, such as "
                f"{sources[0].name} (the same file, or the same speaker and words). Its metrics flatter it."
            )


def _biased_models(voice: Candidate, models: EvaluationModels) -> Iterator[str]:
    if (metric := voice.config.get("best_by")) in (*HEADLINE, "cer") and voice.path.name == BEST_NAME:
        yield f"The checkpoint of {voice.name} was selected by {metric}, on other sentences, so that metric favours it."
    encoders = [voice.settings.content.model_dump(), voice.settings.speaker.model_dump()]
    marks = {one.get(key) for one in encoders for key in ("type", "name", "revision")}
    for role, identity in models.identities().items():
        if identity["name"] in marks or identity["revision"] in marks:
            yield f"The {role} model, {identity['name']}, also conditions {voice.name}, and will likely favour it."
