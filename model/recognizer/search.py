"""Greedy and beam-search decoding of CTC's log probabilities (U, symbols)."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from model.recognizer.alphabet import BLANK

Symbols = tuple[int, ...]
_UNLIKELY = 7.0  # nats below a frame's best symbol
_MOST_CHOICES = 8  # in a frame


class Hypothesis(NamedTuple):
    symbols: Symbols
    log_probability: float  # summed over the alignments that the search has followed


def greedy(log_probs: np.ndarray) -> Symbols:
    best = log_probs.argmax(axis=1)
    return tuple(best[(best != BLANK) & (np.diff(best, prepend=BLANK) != 0)].tolist())


def beam_search(
    log_probs: np.ndarray,
    width: int,
    bonus: Callable[[Symbols], float] | None = None,
    unlikely: float = _UNLIKELY,
) -> list[Hypothesis]:
    """Return at most `width` hypotheses, the best first. The search is exact where it has to drop nothing.

    `bonus` is what a prefix gains by its last symbol. It steers the search, and is not part of `log_probability`.
    """
    # Each prefix's probability with a blank last, and with its own last symbol last, on a scale that avoids underflow.
    beam: dict[Symbols, list[float]] = {(): [1.0, 0.0]}
    gains: dict[Symbols, float] = {(): 0.0}
    scale = 0.0
    for frame in log_probs.astype(np.float64):
        likely = np.flatnonzero(frame >= frame.max() - unlikely)
        likely = likely[np.argsort(-frame[likely])[:_MOST_CHOICES]]
        grown = _extended(beam, list(zip(likely.tolist(), np.exp(frame[likely]).tolist(), strict=True)))
        if not grown:  # the frame is not finite
            return []
        gains = {one: gains[one] if one in gains else gains[one[:-1]] + (bonus(one) if bonus else 0.0) for one in grown}
        kept = heapq.nlargest(width, ((math.log(sum(ends)) + gains[one], one) for one, ends in grown.items()))
        total = max(sum(grown[one]) for _, one in kept)
        beam, scale = {one: [end / total for end in grown[one]] for _, one in kept}, scale + math.log(total)
    return [Hypothesis(symbols, scale + math.log(sum(ends))) for symbols, ends in beam.items()]


def _extended(beam: dict[Symbols, list[float]], choices: list[tuple[int, float]]) -> dict[Symbols, list[float]]:
    grown: dict[Symbols, list[float]] = defaultdict(lambda: [0.0, 0.0])
    for prefix, (in_blank, in_symbol) in beam.items():
        for symbol, probability in choices:
            if symbol == BLANK:
                grown[prefix][0] += (in_blank + in_symbol) * probability
            elif prefix and symbol == prefix[-1]:
                grown[prefix][1] += in_symbol * probability
                grown[(*prefix, symbol)][1] += in_blank * probability
            else:
                grown[(*prefix, symbol)][1] += (in_blank + in_symbol) * probability
    return {prefix: ends for prefix, ends in grown.items() if sum(ends) > 1e-200}
