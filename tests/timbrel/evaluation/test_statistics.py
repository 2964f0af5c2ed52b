import numpy as np
import pytest

from timbrel.evaluation.metrics.columns import HEADLINE
from timbrel.evaluation.report import statistics, summary
from timbrel.evaluation.report.statistics import Bootstrap, GroupStatistics
from timbrel.evaluation.utterance import Scores


def draws_of(values, key="mcd", sentences=None):
    bootstrap = Bootstrap(dict(enumerate(range(len(values)) if sentences is None else sentences)))
    return bootstrap.draws(key, [Scores(pair, {key: float(value)}) for pair, value in enumerate(values)])


def stats_of(sentences=40, **systems):
    """WER, similarity and predicted MOS by system, with a shared difficulty and a little noise of their own."""
    random = np.random.default_rng(0)
    difficulty = random.normal(0, 0.1, sentences)

    def around(mean):
        noise = random.normal(0, 0.01, sentences)
        return mean + difficulty - difficulty.mean() + noise - noise.mean()

    def scores(means):
        rows = np.transpose(list(map(around, means)))
        return [Scores(pair, dict(zip(HEADLINE, row, strict=True))) for pair, row in enumerate(rows)]

    bootstrap = Bootstrap({pair: pair for pair in range(sentences)})
    return GroupStatistics(bootstrap, {name: {0: scores(means)} for name, means in systems.items()})


def test_intervals_hold_the_true_mean_about_nineteen_times_in_twenty():
    bootstrap, samples = Bootstrap({pair: pair for pair in range(50)}), np.random.default_rng(0).normal(size=(400, 50))
    scores = ([Scores(pair, {"mcd": value}) for pair, value in enumerate(sample)] for sample in samples)
    estimates = [bootstrap.draws("mcd", one).estimate() for one in scores]
    assert 0.91 < np.mean([estimate.low < 0 < estimate.high for estimate in estimates]) < 0.98


def test_converting_each_sentence_again_narrows_nothing():
    values = np.random.default_rng(0).normal(size=20)
    once, often = draws_of(values).estimate(), draws_of(values.repeat(5), sentences=np.arange(20).repeat(5)).estimate()
    assert (often.low, often.high, often.count) == pytest.approx((once.low, once.high, 100))


def test_an_error_rate_is_of_all_words_together_and_an_absent_metric_is_not_zero():
    scores = [Scores(0), Scores(1), Scores(2)]
    scores[0].add_ratio("wer", 1, 1)
    scores[1].add_ratio("wer", 0, 9)
    bootstrap = Bootstrap({0: "a", 1: "b", 2: "c"})
    estimate = bootstrap.draws("wer", scores).estimate()
    assert (estimate.mean, estimate.low, estimate.high, estimate.count) == (0.1, 0, 1, 2)
    assert bootstrap.draws("mcd", scores) is None


def test_the_equal_error_rate_pools_the_trials():
    scores = [Scores(pair, {"similarity": own}, impostors=[0.1, other]) for pair, (own, other) in TRIALS]
    assert Bootstrap({pair: pair for pair in range(4)}).draws("eer", scores).mean == pytest.approx(0.25)


TRIALS = list(enumerate([(0.9, 0.2), (0.9, 0.6), (0.9, 0.6), (0.3, 0.2)]))


def test_too_few_sentences_give_no_verdict_and_one_gives_no_interval():
    assert (draws_of([1, 2, 3, 4, 5]).sign(), draws_of([1, 2, 3, 4, 5, 6]).sign()) == (None, 1)
    assert draws_of([1]).estimate().low is None
    stats, names = stats_of(5, good=(0.1, 0.9, 4), knn=(0.9, 0.5, 2)), ["good", "knn"]
    assert statistics.ranks(stats, names) == statistics.leaders(stats, names) == {}
    assert {one.better for one in statistics.differences(stats, names)} == {"too few"}
    assert "too few sentences" in summary.winners(stats, {}, names) and summary.against_baseline(stats, "good") == ""


def test_a_difference_is_over_the_conversions_that_both_have():
    full = [Scores(pair, {"mcd": float(pair)}) for pair in range(20)]
    difference = Bootstrap({pair: pair for pair in range(20)}).difference("mcd", full, full[:10])
    assert (difference.mean, difference.sign(), difference.count) == (0, 0, 10)


def test_a_sole_winner_is_not_said_to_lead_in_everything():
    stats = stats_of(a=(0.2, 0.9, 4), b=(0.1, 0.7, 3), c=(0.1, 0.8, 3))
    assert "b and c are ahead of it in WER" in summary.winners(stats, {"a": 1, "b": 2, "c": 2}, "abc")


def test_pairing_finds_a_small_steady_lead_and_calls_a_tie_a_tie():
    stats = stats_of(a=(0.1, 0.81, 3), twin=(0.1, 0.81, 3), b=(0.1, 0.8, 3), c=(0.2, 0.8, 3))
    assert stats.of("a", "similarity").estimate().low < stats.of("b", "similarity").mean  # the intervals overlap
    ranks = statistics.ranks(stats, ["c", "b", "a", "twin"])
    assert list(ranks.items()) == [("a", 1), ("twin", 1), ("b", 2), ("c", 3)]
    assert set(statistics.leaders(stats, list(ranks))["wer"]) == {"a", "twin", "b"}
    better = {one.figure: one.better for one in statistics.differences(stats, ["c", "a"])}
    assert better == {"wer": "second", "similarity": "second", "naturalness": "tie"}
    assert summary.winners(stats, ranks, list(ranks)).startswith("a and twin tie for first")


def test_a_trade_off_has_no_winner():
    stats = stats_of(clear=(0.1, 0.7, 3), alike=(0.2, 0.9, 3))
    sentence = summary.winners(stats, statistics.ranks(stats, ["clear", "alike"]), ["clear", "alike"])
    assert "clear is ahead of alike in WER; alike is ahead of clear in speaker similarity" in sentence


@pytest.mark.parametrize(
    ("vocoder", "voice", "vocoder_row", "opening"),
    [
        (
            (0.05, 0.9, 3.0),
            (0.05, 0.9, 2.9),
            "vocoder",
            "The vocoder loses most: 0.0 points of WER, 0.000 of speaker sim",
        ),
        ((0.05, 0.9, 3.9), (0.05, 0.7, 3.9), "vocoder", "The encoder and decoder lose most: 0.0 points of WER, 0.200"),
        ((0.05, 0.9, 3.5), (0.05, 0.9, 3.0), "vocoder", "No stage clearly loses most"),
        ((0.05, 0.9, 3.0), (0.15, 0.9, 4.0), None, "It has no separate vocoder"),
    ],
)
def test_the_stage_that_loses_most_is_named(vocoder, voice, vocoder_row, opening):
    stats = stats_of(source=(0.05, 0.6, 4), target=(0.05, 0.9, 4), vocoder=vocoder, voice=voice)
    assert summary.weakest_stage(stats, "voice", vocoder_row).startswith(opening)


def test_a_voice_is_held_against_the_baseline():
    sentence = summary.against_baseline(stats_of(voice=(0.1, 0.8, 3), knn=(0.2, 0.9, 3)), "voice")
    assert sentence.endswith("better in WER; tied in predicted MOS; worse in speaker similarity.")


def seeded_stats(random, seeds, spread, **means):
    """MCD by row, on 30 sentences that all find equally hard. Each seed is off by its own luck."""
    difficulty = random.normal(0, 0.3, 30)

    def scores(mean):
        values = mean + random.normal(0, spread) + difficulty + random.normal(0, 0.05, 30)
        return [Scores(pair, {"mcd": value}) for pair, value in enumerate(values)]

    rows = {name: {seed: scores(mean) for seed in range(seeds)} for name, mean in means.items()}
    return GroupStatistics(Bootstrap({pair: pair for pair in range(30)}), rows)


def test_pooled_seeds_tell_a_lucky_seed_from_a_better_config():
    def share_called_different(seeds, gap):
        random = np.random.default_rng(0)
        found = [seeded_stats(random, seeds, 0.1, a=5, b=5 + gap).difference("a", "b", "mcd") for _ in range(150)]
        return np.mean([difference.sign() != 0 for difference in found])

    assert share_called_different(1, 0) > 0.7  # the sentences alone take luck for a difference
    assert share_called_different(3, 0) < 0.09 and share_called_different(3, 0.6) > 0.9


def test_a_pooled_interval_stays_within_what_the_metric_can_be_and_meets_a_row_of_one_seed():
    def row(*rates):
        return {seed: [Scores(pair, {"wer": rate}) for pair in range(8)] for seed, rate in enumerate(rates)}

    stats = GroupStatistics(Bootstrap({pair: pair for pair in range(8)}), {"a": row(0.01, 0.05), "knn": row(0.2)})
    estimate = stats.of("a", "wer").estimate()
    assert (estimate.mean, estimate.low) == pytest.approx((0.03, 0)) and estimate.high > 0.2
    assert stats.difference("a", "knn", "wer").mean == pytest.approx(-0.17)


def test_neither_a_copy_of_the_source_nor_a_babble_is_first_or_marked():
    rows = {"copy": (0.05, 0.6, 4), "babble": (1.0, 0.95, 3.9), "fair": (0.2, 0.8, 3)}
    stats, names = stats_of(source=(0.05, 0.6, 4), **rows), list(rows)
    ranks = statistics.ranks(stats, names)
    assert ranks == {"fair": 1}
    assert statistics.leaders(stats, names) == {key: ["fair"] for key in HEADLINE}
    verdict = summary.winners(stats, ranks, names)
    assert verdict.startswith("fair is first") and "copy has no rank" in verdict and "babble has no rank" in verdict

    assert statistics.ranks(stats, names[:2]) == statistics.leaders(stats, names[:2]) == {}
    assert summary.winners(stats, {}, names[:2]).startswith("None is first.")


def test_the_best_of_rows_that_are_at_chance_in_a_metric_is_not_marked():
    def row(correlation):
        return {0: [Scores(pair, {"f0_correlation": correlation + (-1) ** pair / 5}) for pair in range(10)]}

    bootstrap = Bootstrap({pair: pair for pair in range(10)})
    for best, marked in ((0.02, {}), (0.8, {"f0_correlation": ["a"]})):
        assert statistics.leaders(GroupStatistics(bootstrap, {"a": row(best), "b": row(-0.1)}), "ab") == marked
