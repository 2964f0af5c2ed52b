"""Normalising an ASR hypothesis, and counting its errors."""

import re
import unicodedata

import jiwer

# Thai, Lao, Tibetan, Burmese, Khmer, kana and Han.
_UNSPACED = "[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003134f]"
_ASIDE = re.compile(r"[<\[][^>\]]*[>\]]|\([^)]+\)")  # such as [music]
# Hebrew and Arabic vowel signs, and zero-width joiners.
_OPTIONAL_MARKS = re.compile("[\u0591-\u05bd\u05bf-\u05c7\u064b-\u0652\u0670\u200c\u200d]")


def without_case_and_punctuation(text: str) -> str:
    """Normalise text in any script. Whisper's own rule also deletes combining marks, which are Indic vowels."""
    text = _OPTIONAL_MARKS.sub("", _ASIDE.sub("", unicodedata.normalize("NFKC", text).lower()))
    text = " ".join("".join(" " if unicodedata.category(one)[0] in "PS" else one for one in text).split())
    return re.sub(f"(?<={_UNSPACED}) (?={_UNSPACED})", "", text)


def word_errors(expected: str, reading: str) -> tuple[int, int]:
    """Count the word errors between two normalised texts, and the words that were expected.

    In a script without spaces, each character counts as a word, so that for Chinese this is the CER.
    """
    expected, reading = (" ".join(re.sub(f"({_UNSPACED})", r" \1 ", text).split()) for text in (expected, reading))
    found = jiwer.process_words(expected, reading)
    return found.substitutions + found.deletions + found.insertions, len(expected.split())


def character_errors(expected: str, reading: str) -> tuple[int, int]:
    """Count the character errors between two normalised texts, and the characters expected. Spaces count too."""
    found = jiwer.process_characters(expected, reading)
    return found.substitutions + found.deletions + found.insertions, len(expected)
