import itertools
import math
import os
from collections import defaultdict

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from model.recognizer.alphabet import Alphabet, gathered, normalised
from model.recognizer.priors import CausalModelSettings, Ngram
from model.recognizer.search import beam_search, greedy
from model.recognizer.settings import MatchingSettings
from model.recognizer.trainer import local_prior
from tests.helpers import tiny_settings
from util.errors import TimbrelError

ALPHABET = Alphabet(" ab")
tiny_cases = given(st.integers(1, 5), st.integers(2, 4), st.integers(0, 1000))


def random_log_probs(frames, symbols, seed):
    return log_softmax(2 * np.random.default_rng(seed).normal(size=(frames, symbols)), axis=1)


def exhaustive(log_probs):
    """Every hypothesis's probability, summed over every path."""
    totals = defaultdict(float)
    for path in itertools.product(range(log_probs.shape[1]), repeat=len(log_probs)):
        reading = tuple(symbol for symbol, _ in itertools.groupby(path) if symbol)
        totals[reading] += math.exp(log_probs[range(len(path)), path].sum())
    return totals


@tiny_cases
def test_a_wide_beam_finds_what_exhaustive_search_does(frames, symbols, seed):
    log_probs = random_log_probs(frames, symbols, seed)
    found, expected = beam_search(log_probs, 1000, unlikely=math.inf), exhaustive(log_probs)
    assert {one.symbols: math.exp(one.log_probability) for one in found} == pytest.approx(expected)
    assert [one.symbols for one in found] == sorted(expected, key=expected.get, reverse=True)


@tiny_cases
def test_a_narrow_beam_never_overrates_and_a_bonus_ranks_as_in_exhaustive_search(frames, symbols, seed):
    log_probs = random_log_probs(frames, symbols, seed)
    expected, narrow = exhaustive(log_probs), beam_search(log_probs, 2)
    assert 1 <= len(narrow) <= 2
    assert all(one.log_probability <= math.log(expected[one.symbols]) + 1e-9 for one in narrow)
    steered = beam_search(log_probs, 1000, lambda prefix: 1.5 * (prefix[-1] == 1), unlikely=math.inf)
    assert steered[0].symbols == max(expected, key=lambda one: math.log(expected[one]) + 1.5 * one.count(1))


@pytest.mark.slow
def test_a_long_search_does_not_underflow_and_nan_finds_nothing():
    assert math.isfinite(beam_search(random_log_probs(3000, 4, 0), 3)[0].log_probability)
    assert beam_search(np.full((3, 4), np.nan), 3) == []


def test_greedy_reading_merges_repeats_unless_a_blank_parts_them():
    assert greedy(np.log(0.1 + np.eye(4)[[2, 2, 0, 2, 3, 3, 0]])) == (2, 2, 3)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("  'Don\u2019t,' she said--twice! ", "don't she said twice"),
        ("Gru\u0308ße, ДРУГ", "grüße друг"),
        ("नमस्ते। 你好。", "नमस्ते 你好"),
    ],
)
def test_any_script_keeps_its_letters_and_marks(text, expected):
    alphabet = Alphabet(gathered([text]))
    assert alphabet.spell(alphabet.symbols(text)) == normalised(text) == expected


@given(st.text("ab", min_size=1, max_size=6), st.integers(1, 10))
def test_a_transcript_is_too_long_just_when_ctc_cannot_align_it(text, frames):
    targets = torch.tensor([ALPHABET.symbols(text)])
    loss = torch.nn.functional.ctc_loss(torch.zeros(frames, 1, 4), targets, [frames], [len(text)])
    assert (ALPHABET.objection(text, frames) is None) == bool(loss.isfinite())


@given(st.text(" ab", max_size=6), st.integers(1, 4))
def test_the_ngram_is_a_distribution_after_any_beginning(beginning, order):
    prior = Ngram(["ab ab", "abba"], order, ALPHABET.size)
    assert sum(math.exp(prior.last_score(beginning + following)) for following in " ab\n") == pytest.approx(1)


def test_the_prior_weights_the_plausible_hypotheses():
    prior = Ngram(["ab"] * 5, 3, ALPHABET.size)
    # "b" scores a little better than "a" at first, and the last letter may be nothing.
    log_probs = np.log([[1e-9, 1e-9, 0.45, 0.55], [1, 1e-9, 1e-9, 1e-9], [0.3, 1e-9, 1e-9, 0.7]])
    weights = {ALPHABET.spell(one): p for one, p in local_prior(log_probs, MatchingSettings(), ALPHABET, prior)}
    first, second = prior.scores(["ab", "bb"])
    assert weights.keys() == {"ab", "bb"} and sum(weights.values()) == pytest.approx(1)
    assert weights["ab"] / weights["bb"] == pytest.approx(math.exp(first - second)) and first > second
    assert len(local_prior(log_probs, MatchingSettings(lengths=(0, 2)), ALPHABET, prior)) == 4
    assert local_prior(log_probs[1:2], MatchingSettings(lengths=(0, 2)), ALPHABET, prior) == []


def test_a_causal_model_scores_each_text_as_it_would_alone(tmp_path):
    words = Tokenizer(models.WordLevel({"<s>": 0, "a": 1, "b": 2}, unk_token="<s>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=words, bos_token="<s>").save_pretrained(tmp_path)
    sizes = {"vocab_size": 3, "n_embd": 8, "n_layer": 1, "n_head": 1, "bos_token_id": 0, "eos_token_id": 0}
    network = AutoModelForCausalLM.from_config(AutoConfig.for_model("gpt2", initializer_range=0.5, **sizes)).eval()
    network.save_pretrained(tmp_path)
    rows = [torch.tensor([row]) for row in ([0, 1, 2, 2], [0, 2])]
    expected = [-network(row, labels=row).loss.item() * (row.size(1) - 1) for row in rows]
    prior = CausalModelSettings(name=str(tmp_path)).build(ALPHABET, torch.device("cpu"))
    assert prior.scores(["a b b", "b"]) == pytest.approx(expected, abs=1e-4)

    pinned = tiny_settings("recognizer", f"decoder_params.prior={{type: huggingface, name: {tmp_path}}}").pinned()
    assert pinned.decoder_params["prior"]["revision"] and os.environ["DISABLE_SAFETENSORS_CONVERSION"]
    (tmp_path / "config.json").write_text((tmp_path / "config.json").read_text() + " ")
    with pytest.raises(TimbrelError, match="has changed"):
        pinned.pinned()
