"""The sentences of a report: who wins, which stage loses most, and whether training has beaten the floor."""

from collections.abc import Mapping, Sequence
from functools import reduce
from operator import add

from timbrel.evaluation.bootstrap import FEWEST_SENTENCES_FOR_A_VERDICT, Draws, Figures
from timbrel.evaluation.columns import COLUMNS, HEADLINE
from timbrel.evaluation.folder import KNN, SOURCE, TARGET
from timbrel.evaluation.ranking import advantage

_NAMES = {"wer": "WER", "similarity": "similarity", "naturalness": "DNSMOS"}
_UNITS = {"wer": "points of WER", "similarity": "of similarity", "naturalness": "of DNSMOS"}
_LOWEST_RATING = 1
_NARROWEST_RANGE = 0.02  # a share of less would be mostly noise


def winners(figures: Figures, ranks: Mapping[str, int]) -> str:
    if figures.sentences < FEWEST_SENTENCES_FOR_A_VERDICT:
        return f"There are too few sentences to rank the voices: that takes {FEWEST_SENTENCES_FOR_A_VERDICT}."
    if not ranks:
        return "No judge could rank the voices."
    top = [name for name, rank in ranks.items() if rank == 1]
    if len(top) == 1:
        rivals = [
            f"{_listed(ahead)} {'is' if len(ahead) == 1 else 'are'} ahead of it in {_NAMES[key]}"
            for key in HEADLINE
            if (ahead := [other for other in ranks if advantage(figures, other, top[0], key) == 1])
        ]
        if rivals:
            return f"{top[0]} is first, though {'; '.join(rivals)}."
        judged = [_NAMES[key] for key in HEADLINE if figures.of(top[0], key)]
        return f"{top[0]} is first: it leads or ties in {_listed(judged)}."
    leads = [
        f"{name} is ahead of {_listed(behind)} in {_NAMES[key]}"
        for key in HEADLINE
        for name in top
        if (behind := [other for other in top if advantage(figures, name, other, key) == 1])
    ]
    if not leads:
        return f"{_listed(top)} tie for first: these sentences cannot tell them apart."
    return f"{_listed(top)} share first place, with different strengths: {'; '.join(leads)}."


def weakest_stage(figures: Figures, name: str, ceiling: str | None) -> str:
    """The vocoder loses what real speech loses in passing through it. The rest is the encoder's and decoder's."""

    def losses(after: str, words_from: str) -> dict[str, Draws]:
        """The voice and the sound to reach are always the target's."""
        found = {key: figures.difference(words_from if key == "wer" else TARGET, after, key) for key in HEADLINE}
        return {key: loss * COLUMNS[key].better for key, loss in found.items() if loss}

    total = losses(name, SOURCE)
    vocoder = total if ceiling is None else losses(ceiling, TARGET)
    ranges = {key: width for key in total if key in vocoder and (width := _range(figures, key)) >= _NARROWEST_RANGE}
    if not ranges:
        return "Without a judge and the target's real speech, no stage can be singled out."
    if ceiling is None:
        return f"It has no separate vocoder, so the encoder and decoder lose all that is lost: {_amounts(total)}."
    vocoder, model = {key: vocoder[key] for key in ranges}, {key: total[key] - vocoder[key] for key in ranges}
    excess = reduce(add, ((model[key] - vocoder[key]) * (1 / width) for key, width in ranges.items())).sign()
    if excess == 1:
        return f"The encoder and decoder lose most: {_amounts(model)}, where the vocoder loses {_bare(vocoder)}."
    if excess == -1:
        return f"The vocoder loses most: {_amounts(vocoder)}, where the encoder and decoder lose {_bare(model)}."
    opening = "No stage clearly loses most" if excess == 0 else "Too few sentences tell which stage loses most"
    return f"{opening}: the vocoder loses {_amounts(vocoder)}, the encoder and decoder {_bare(model)}."


def against_floor(figures: Figures, name: str) -> str:
    parts = [
        f"{standing} in {_listed(named)}"
        for outcome, standing in ((1, "better"), (0, "tied"), (-1, "worse"))
        if (named := [_NAMES[key] for key in HEADLINE if advantage(figures, name, KNN, key) == outcome])
    ]
    return f"Against the untrained floor it is {'; '.join(parts)}." if parts else ""


def _range(figures: Figures, key: str) -> float:
    """All that there is to lose, which makes losses in different figures comparable."""
    if key == "similarity":
        return gap.mean if (gap := figures.difference(TARGET, SOURCE, key)) else 0.0
    if key == "naturalness":
        return real.mean - _LOWEST_RATING if (real := figures.of(TARGET, key)) else 0.0
    return 1.0


def _amounts(losses: Mapping[str, Draws]) -> str:
    return _listed([f"{COLUMNS[key].show(loss.mean)} {_UNITS[key]}" for key, loss in losses.items()])


def _bare(losses: Mapping[str, Draws]) -> str:
    return _listed([COLUMNS[key].show(loss.mean) for key, loss in losses.items()])


def _listed(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"
