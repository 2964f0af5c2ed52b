"""From listed recordings to a corpus with cached features."""
