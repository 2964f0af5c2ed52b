"""Errors in an ASR hypothesis. Both texts are normalised already."""

import jiwer


def word_errors(expected: str, reading: str) -> tuple[int, int]:
    """Substitutions, deletions and insertions together, and the number of words expected."""
    found = jiwer.process_words(expected, reading)
    return found.substitutions + found.deletions + found.insertions, len(expected.split())


def character_errors(expected: str, reading: str) -> tuple[int, int]:
    """The same for characters, spaces among them."""
    found = jiwer.process_characters(expected, reading)
    return found.substitutions + found.deletions + found.insertions, len(expected)
