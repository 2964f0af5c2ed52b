"""Local prior matching (Hsu et al., 2020): targets for speech that has no transcript."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from model.recognizer.alphabet import Alphabet
from model.recognizer.priors import Prior
from model.recognizer.search import Symbols, beam_search, greedy
from model.recognizer.settings import MatchingSettings


class Target(NamedTuple):
    symbols: Symbols
    weight: float


def local_prior(log_probs: np.ndarray, settings: MatchingSettings, alphabet: Alphabet, prior: Prior) -> list[Target]:
    """The plausible hypotheses for the proposal's (U, symbols), if any, with weights that sum to one."""
    least, most = (ratio * len(greedy(log_probs)) for ratio in settings.lengths)
    found = (hypothesis.symbols for hypothesis in beam_search(log_probs, settings.beam))
    # An empty reading is what any language model likes best, and would teach the student to write nothing.
    if not (plausible := [one for one in found if least <= len(one) <= most and alphabet.reading(one)]):
        return []
    weights = softmax(prior.scores([alphabet.spell(one) for one in plausible]))
    return [Target(*pair) for pair in zip(plausible, weights.tolist(), strict=True)]
