import pytest

from util.error_rates import character_errors, without_case_and_punctuation, word_errors


@pytest.mark.parametrize(
    ("expected", "hypothesis", "words"),
    [
        ("दिल मिला काला पानी।", "दाल मेला किला पीना", (4, 4)),
        ("今天 天气 很好。", "今天天汽很好", (1, 6)),
        ("Grüß Gott, [music] Anna!", "grüß gott anna", (0, 3)),
        ("كَتَبَ", "كتب", (0, 1)),
    ],
)
def test_errors_count_in_every_script(expected, hypothesis, words):
    texts = list(map(without_case_and_punctuation, (expected, hypothesis)))
    assert word_errors(*texts) == words and bool(character_errors(*texts)[0]) == bool(words[0])
