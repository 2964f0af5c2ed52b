"""The sentences of a report: who wins, which stage loses most, and whether training has beaten the floor."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import add

from timbrel.evaluation.bootstrap import Draws
from timbrel.evaluation.columns import COLUMNS, HEADLINE
from timbrel.evaluation.folder import KNN, SOURCE, TARGET
from timbrel.evaluation.ranking import Figures, advantage

_NAMES = {"wer": "WER", "similarity": "similarity", "naturalness": "DNSMOS"}
_UNITS = {"wer": "points of WER", "similarity": "of similarity", "naturalness": "of DNSMOS"}
_LOWEST_RATING = 1
_NARROWEST_RANGE = 0.02  # a share of less would be mostly noise


def winners(figures: Figures, ranks: Mapping[str, int]) -> str:
    top = [name for name, rank in ranks.items() if rank == 1]
    keys = [key for key in HEADLINE if all(key in figures[name] for name in ranks)]
    if not keys:
        return "No judge could rank the voices."
    if len(top) == 1:
        return f"{top[0]} is first: it alone is unbeaten in {_listed([_NAMES[key] for key in keys])}."
    leads = [
        f"{name} is ahead of {_listed(behind)} in {_NAMES[key]}"
        for key in keys
        for name in top
        if (behind := [other for other in top if advantage(figures, name, other, key) > 0])
    ]
    if not leads:
        return f"{_listed(top)} tie for first: these sentences cannot tell them apart."
    return f"{_listed(top)} share first place, with different strengths: {'; '.join(leads)}."


def weakest_stage(figures: Figures, name: str, ceiling: str | None) -> str:
    """The vocoder loses what real speech loses in passing through it. The rest is the encoder's and decoder's."""
    rows = [name, SOURCE, TARGET, *([ceiling] if ceiling else [])]
    ranges = {key: _range(figures, key) for key in HEADLINE if all(key in figures.get(row, ()) for row in rows)}
    ranges = {key: width for key, width in ranges.items() if width >= _NARROWEST_RANGE}
    if not ranges:
        return "Without a judge and the target's real speech, no stage can be singled out."

    def loss(before: str, after: str, key: str) -> Draws:
        return (figures[before][key] - figures[after][key]) * COLUMNS[key].better

    # The words to keep are the source's; the voice and the sound to reach are the target's.
    total = {key: loss(SOURCE if key == "wer" else TARGET, name, key) for key in ranges}
    if ceiling is None:
        return f"It has no separate vocoder, so the encoder and decoder lose all that is lost: {_amounts(total)}."
    vocoder = {key: loss(TARGET, ceiling, key) for key in ranges}
    model = {key: total[key] - vocoder[key] for key in ranges}
    excess = reduce(add, ((model[key] - vocoder[key]) * (1 / width) for key, width in ranges.items())).sign()
    if excess > 0:
        return f"The encoder and decoder lose most: {_amounts(model)}, where the vocoder loses {_bare(vocoder)}."
    if excess < 0:
        return f"The vocoder loses most: {_amounts(vocoder)}, where the encoder and decoder lose {_bare(model)}."
    return (
        f"No stage clearly loses most: the vocoder loses {_amounts(vocoder)}, the encoder and decoder {_bare(model)}."
    )


def against_floor(figures: Figures, name: str) -> str:
    keys = [key for key in HEADLINE if key in figures[name] and key in figures.get(KNN, ())]
    parts = [
        f"{standing} in {_listed(named)}"
        for outcome, standing in ((1, "better"), (0, "level"), (-1, "worse"))
        if (named := [_NAMES[key] for key in keys if advantage(figures, name, KNN, key) == outcome])
    ]
    return f"Against the untrained floor it is {'; '.join(parts)}." if parts else ""


def _range(figures: Figures, key: str) -> float:
    """All that there is to lose, which makes losses in different figures comparable."""
    if key == "wer":
        return 1.0
    return figures[TARGET][key].mean - (figures[SOURCE][key].mean if key == "similarity" else _LOWEST_RATING)


def _amounts(losses: Mapping[str, Draws]) -> str:
    return _listed([f"{COLUMNS[key].show(loss.mean)} {_UNITS[key]}" for key, loss in losses.items()])


def _bare(losses: Mapping[str, Draws]) -> str:
    return _listed([COLUMNS[key].show(loss.mean) for key, loss in losses.items()])


def _listed(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"
