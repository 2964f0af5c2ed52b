"""A source-filter decoder whose speaker embedding is solved from seconds of speech, and then tuned."""
