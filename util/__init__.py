"""The lowest layer: small tools that know nothing of corpora, models or runs."""
